//! Signature Version 4: what a request claims to be signed with, and the signature under a key.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4;
use chrono::{DateTime, NaiveDateTime, Utc};
use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::http::request::Parts;
use subtle::ConstantTimeEq;
use url::form_urlencoded;

pub(super) const ALGORITHM: &str = "AWS4-HMAC-SHA256";
pub(super) const DATE: &str = "x-amz-date";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";
/// The hash of an empty body.
pub(super) const EMPTY: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Claim {
    pub key_id: String,
    pub region: String,
    pub service: String,
    pub(super) time: SystemTime,
    pub(super) headers: Vec<HeaderName>,
    pub(super) signature: String,
}

/// The `Authorization` header, and the signature in it.
pub(super) struct Signed {
    pub authorization: String,
    pub signature: String,
}

impl Claim {
    /// That of the `Authorization` header.
    pub(crate) fn of(request: &Parts) -> Option<Self> {
        let only = |name: &str| {
            let mut values = request.headers.get_all(name).iter();
            let first = values.next().filter(|_| values.next().is_none());
            first?.to_str().ok()
        };
        let fields = only(AUTHORIZATION.as_str())?.strip_prefix(ALGORITHM)?;
        let field = |name| {
            let mut fields = fields.split(',');
            fields.find_map(|field| field.trim().strip_prefix(name))
        };
        Self::new(
            field("Credential=")?,
            only(DATE)?,
            field("SignedHeaders=")?,
            field("Signature=")?,
        )
    }

    fn new(credential: &str, time: &str, headers: &str, signature: &str) -> Option<Self> {
        let [key_id, _day, region, service, "aws4_request"] =
            Vec::from_iter(credential.split('/'))[..]
        else {
            return None;
        };
        let is_word = |word: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            word.bytes().all(is_plain)
        };
        // The crate panics at a year that has not four digits.
        let is_time = time.len() == 16 && time.starts_with('2');
        let time = NaiveDateTime::parse_from_str(time, TIME_FORMAT).ok()?;
        let headers = headers.split(';').map(|name| name.parse().ok());
        let mut headers: Vec<HeaderName> = headers.collect::<Option<_>>()?;
        headers.dedup();
        (is_time && is_word(region) && is_word(service)).then(|| Self {
            key_id: key_id.into(),
            region: region.into(),
            service: service.into(),
            time: time.and_utc().into(),
            headers,
            signature: signature.into(),
        })
    }

    /// S3 signs a path as it is. Every other service resolves its dots and encodes it once more.
    pub(crate) fn is_s3(&self) -> bool {
        matches!(
            &*self.service,
            "s3" | "s3express" | "s3-outposts" | "s3-object-lambda"
        )
    }

    pub(super) fn stamp(&self) -> String {
        let time = DateTime::<Utc>::from(self.time);
        time.format(TIME_FORMAT).to_string()
    }

    pub(super) fn is_signed_with(&self, key: &str, request: &Parts, payload: &str) -> bool {
        let signed = self.sign(key, request, payload);
        signed.is_some_and(|signed| self.has(&signed.signature))
    }

    fn has(&self, signature: &str) -> bool {
        signature.as_bytes().ct_eq(self.signature.as_bytes()).into()
    }

    /// Over those of the claim's headers that the request has. `None` if one of them is not text.
    pub(super) fn sign(&self, key: &str, request: &Parts, payload: &str) -> Option<Signed> {
        let target = request.uri.path_and_query()?.as_str();
        self.sign_target(key, request, target, payload, None)
    }

    fn sign_target(
        &self,
        key: &str,
        request: &Parts,
        target: &str,
        payload: &str,
        expires: Option<Duration>,
    ) -> Option<Signed> {
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        if self.is_s3() {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = false.into();
        }
        if expires.is_some() {
            settings.signature_location = SignatureLocation::QueryParams;
            settings.expires_in = expires;
        }
        let identity = Credentials::new(&self.key_id, key, None, None, "mcp-valet").into();
        let params = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(&self.service)
            .time(self.time)
            .settings(settings)
            .build();
        let is_signed = |name: &HeaderName| name == "host" || self.headers.contains(name);
        let mut headers = Vec::new();
        for (name, value) in request.headers.iter().filter(|(name, _)| is_signed(name)) {
            headers.push((name.as_str(), str::from_utf8(value.as_bytes()).ok()?));
        }
        // The crate takes the host from `Host`, and needs one in the URL only to parse it.
        let url = format!("https://host{target}");
        let body = SignableBody::Precomputed(payload.into());
        let request = SignableRequest::new(request.method.as_str(), url, headers.into_iter(), body);
        let output = sign(request.ok()?, &params.ok()?.into()).ok()?;
        let (instructions, signature) = output.into_parts();
        let authorization = instructions
            .headers()
            .find(|(name, _)| AUTHORIZATION == *name);
        Some(Signed {
            authorization: authorization.map_or("", |(_, value)| value).into(),
            signature,
        })
    }
}

/// Whether the URL is presigned with this key. AWS itself hands out URLs under other keys.
pub(super) fn is_presigned_with(key: &str, request: &Parts) -> bool {
    const OWN: [&str; 6] = [
        "X-Amz-Credential",
        "X-Amz-Date",
        "X-Amz-SignedHeaders",
        "X-Amz-Signature",
        "X-Amz-Expires",
        "X-Amz-Algorithm",
    ];
    let query = request.uri.query().unwrap_or_default();
    let pairs = form_urlencoded::parse(query.as_bytes());
    let value = |wanted| Some(pairs.clone().find(|(name, _)| name == wanted)?.1);
    let verify = || {
        let [credential, time, headers, signature, expires, _] = OWN.map(value);
        let claim = Claim::new(&credential?, &time?, &headers?, &signature?)?;
        let expires = Duration::from_secs(expires?.parse().ok()?);
        let is_other = |pair: &&str| !OWN.iter().any(|own| pair.split('=').next() == Some(own));
        let others = Vec::from_iter(query.split('&').filter(is_other)).join("&");
        let target = format!("{}?{others}", request.uri.path());
        let payload = if claim.is_s3() {
            "UNSIGNED-PAYLOAD"
        } else {
            EMPTY
        };
        let signed = claim.sign_target(key, request, &target, payload, Some(expires))?;
        Some(claim.has(&signed.signature))
    };
    verify() == Some(true)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn request(target: &str, authorization: &str, date: &str) -> Option<Parts> {
        let request = hyper::Request::get(target)
            .header("host", "example.amazonaws.com")
            .header(DATE, date)
            .header(AUTHORIZATION, authorization);
        Some(request.body(()).ok()?.into_parts().0)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(22), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_signed_verifies_under_its_key_and_for_its_target_alone(
            target in "(/[a-z%0-9.]{0,6}){1,3}(\\?[a-z=&%+]{0,12})?",
            service in "s3|sts",
            date in "[0-9]{4}0[1-9]1[0-9]T1[0-9]0000Z|2[0-9]{3}0101T000000Z",
        ) {
            let unsigned = format!(
                "{ALGORITHM} Credential=ID/20300101/eu-west-1/{service}/aws4_request, \
                 SignedHeaders=host;x-amz-date, Signature=0"
            );
            let first = request(&target, &unsigned, &date).unwrap();
            let claim = Claim::of(&first);
            prop_assert_eq!(claim.is_some(), date.starts_with('2'));
            let Some(claim) = claim else { return Ok(()) };
            let authorization = claim.sign("key", &first, EMPTY).unwrap().authorization;
            let signed = request(&target, &authorization, &date).unwrap();
            let claim = Claim::of(&signed).unwrap();
            prop_assert!(claim.is_signed_with("key", &signed, EMPTY));
            prop_assert!(!claim.is_signed_with("other", &signed, EMPTY));
            let moved = request(&format!("{target}?x"), &authorization, &date).unwrap();
            prop_assert!(!claim.is_signed_with("key", &moved, EMPTY));
        }
    }
}
