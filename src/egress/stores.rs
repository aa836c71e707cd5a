//! Certificate stores for the programs that read no PEM file: Java, and Chromium through NSS.
//! Their own tools, `keytool` and `certutil`, are seldom installed where the programs are.

use std::path::Path;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, digest};
use tokio_rustls::rustls::pki_types::CertificateDer;

const PAGE: usize = 4096;

/// A Java key store (JKS) of trusted certificates, with Java's usual password.
pub(super) fn java(certificates: &[impl AsRef<[u8]>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let start = [MAGIC, VERSION, certificates.len() as u32];
    let mut store = start.map(u32::to_be_bytes).concat();
    for (alias, certificate) in certificates.iter().map(AsRef::as_ref).enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&alias.to_string()));
        // When it was added.
        store.extend(0u64.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate);
    }
    let password = Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes));
    let checked = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.extend(digest(&SHA1, &checked).as_ref());
    store
}

/// The entry of NSS's `pkcs11.txt` that opens the [`nss`] store in this folder.
pub(super) fn nss_module(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().display();
    let folder = folder.to_string_lossy().replace('\\', r"\\");
    let folder = folder.replace('\'', r"\'");
    format!(
        "library=libsoftokn3.so\nname={name}\n\
         parameters=configdir='sql:{folder}' flags=readOnly,noKeyDB,noModDB"
    )
}

/// NSS's `cert9.db`, which trusts the attempt's authority for servers.
pub(super) fn nss(authority: &CertificateDer) -> Option<Vec<u8>> {
    const INTEGER: u8 = 0x02;
    const SEQUENCE: u8 = 0x30;
    const TRUSTED_AUTHORITY: &[u8] = b"\xceSCR";
    const NOT_FOR_THIS: &[u8] = b"\xceSCS";
    let parsed = webpki::EndEntityCert::try_from(authority).ok()?;
    // Both are shorter than 128 bytes, so DER writes their length in one.
    let tagged = |tag: u8, value: &[u8]| [&[tag, value.len() as u8], value].concat();
    let name = &*tagged(SEQUENCE, parsed.subject());
    let serial = &*tagged(INTEGER, parsed.serial());
    let certificate = authority.as_ref();
    let hash = digest(&SHA1, certificate);
    // A column is a PKCS #11 attribute. The first row is the certificate, the second its trust.
    type Cell<'a> = Option<&'a [u8]>;
    let columns: [(&str, Cell, Cell); 15] = [
        ("a0", Some(&[0, 0, 0, 1]), Some(b"\xceSCS")), // CKA_CLASS
        ("a1", Some(&[1]), Some(&[1])),                // CKA_TOKEN
        ("a2", Some(&[0]), Some(&[0])),                // CKA_PRIVATE
        ("a3", Some(b"mcp-valet"), Some(b"mcp-valet")), // CKA_LABEL
        ("a11", Some(certificate), None),              // CKA_VALUE
        ("a80", Some(&[0; 4]), None),                  // CKA_CERTIFICATE_TYPE
        ("a81", Some(name), Some(name)),               // CKA_ISSUER
        ("a82", Some(serial), Some(serial)),           // CKA_SERIAL_NUMBER
        ("a101", Some(name), None),                    // CKA_SUBJECT
        ("ace536358", None, Some(TRUSTED_AUTHORITY)),  // CKA_TRUST_SERVER_AUTH
        ("ace536359", None, Some(NOT_FOR_THIS)),       // CKA_TRUST_CLIENT_AUTH
        ("ace53635a", None, Some(NOT_FOR_THIS)),       // CKA_TRUST_CODE_SIGNING
        ("ace53635b", None, Some(NOT_FOR_THIS)),       // CKA_TRUST_EMAIL_PROTECTION
        ("ace536360", None, Some(&[0])),               // CKA_TRUST_STEP_UP_APPROVED
        ("ace5363b4", None, Some(hash.as_ref())),      // CKA_CERT_SHA1_HASH
    ];
    let names = columns.map(|(name, ..)| name).join(",");
    let rows = [columns.map(|it| it.1), columns.map(|it| it.2)];
    let rows = (1..).zip(rows).map(|(id, row)| {
        let blobs = row.map(|blob| blob.map_or(Value::Null, Value::Blob));
        record([Value::Small(id)].into_iter().chain(blobs))
    });
    let columns = format!("id,{names}");
    Some(database("nssPublic", &columns, rows.collect()))
}

enum Value<'a> {
    Null,
    Small(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// An SQLite file with one table that fits a page (sqlite.org/fileformat.html). Linking SQLite for
/// two rows would add a megabyte to the binary.
fn database(table: &str, columns: &str, rows: Vec<Vec<u8>>) -> Vec<u8> {
    let mut header = [0; 100];
    header[..16].copy_from_slice(b"SQLite format 3\0");
    header[16..18].copy_from_slice(&(PAGE as u16).to_be_bytes());
    // The versions for writing and reading, reserved bytes, and three fixed fractions.
    header[18..24].copy_from_slice(&[1, 1, 0, 64, 32, 32]);
    // The number of pages, the schema's format, and UTF-8.
    (header[31], header[47], header[59]) = (2, 4, 1);
    let create = format!("CREATE TABLE {table}({columns})");
    let [kind, name, owner, sql] = ["table", table, table, &create].map(Value::Text);
    let schema = record([kind, name, owner, Value::Small(2), sql]);
    [leaf_page(&header, vec![schema]), leaf_page(&[], rows)].concat()
}

fn leaf_page(front: &[u8], records: Vec<Vec<u8>>) -> Vec<u8> {
    const TABLE_LEAF: u8 = 13;
    let mut cells = Vec::new();
    let mut offsets = Vec::new();
    for (row, record) in (1..).zip(&records) {
        cells = [&varint(record.len())[..], &[row], record, &cells].concat();
        offsets.extend(((PAGE - cells.len()) as u16).to_be_bytes());
    }
    let [high, low] = ((PAGE - cells.len()) as u16).to_be_bytes();
    let header = [TABLE_LEAF, 0, 0, 0, records.len() as u8, high, low, 0];
    let mut page = [front, &header, &offsets].concat();
    page.resize(PAGE - cells.len(), 0);
    [page, cells].concat()
}

fn record<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    let mut types = Vec::new();
    let mut body = Vec::new();
    for value in values {
        let (serial_type, bytes) = match &value {
            Value::Null => (0, &[][..]),
            Value::Small(number) => (1, std::slice::from_ref(number)),
            Value::Blob(bytes) => (12 + 2 * bytes.len(), *bytes),
            Value::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
        };
        types.extend(varint(serial_type));
        body.extend(bytes);
    }
    [varint(1 + types.len()), types, body].concat()
}

/// Two bytes are enough for all that fits a page.
fn varint(number: usize) -> Vec<u8> {
    match number {
        ..128 => vec![number as u8],
        _ => vec![0x80 | (number >> 7) as u8, (number & 0x7f) as u8],
    }
}
