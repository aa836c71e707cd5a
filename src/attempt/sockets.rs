//! Unix sockets in a private folder, each under a name of its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};
use uuid::Uuid;

use crate::files;

/// `sun_path` has 104 bytes on macOS and 108 on Linux.
const LONGEST_ADDRESS: usize = 103;

/// Dropping it removes the socket.
pub(crate) struct Listener {
    pub socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// Also removes the sockets that killed processes have left in the folder.
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        files::private_dir(folder)?;
        for path in all(folder).iter().filter(|path| is_stale(path)) {
            let _ = fs::remove_file(path);
        }
        // It gets its real name only once it listens, so that nobody takes it for a stale one.
        let draft = folder.join(format!("{:08x}", Uuid::new_v4().as_fields().0));
        let path = draft.with_extension("sock");
        let (address, _folder) = address(&draft)?;
        let socket = UnixListener::bind(address)?;
        fs::rename(draft, &path)?;
        Ok(Self { socket, path })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(super) fn all(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|end| end == "sock"))
        .take(256)
        .collect()
}

pub(crate) async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (address, _folder) = address(path)?;
    UnixStream::connect(address).await
}

/// A live listener fails a datagram socket with `EPROTOTYPE` and never hears of it. Real connections
/// would have each of many attempts vet every other.
fn is_stale(path: &Path) -> bool {
    address(path)
        .and_then(|(address, _folder)| UnixDatagram::unbound()?.connect(address))
        .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// A path short enough for a socket address, which holds while the returned folder is open.
fn address(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name))
            if path.as_os_str().len() > LONGEST_ADDRESS && Path::new("/proc/self/fd").exists() =>
        {
            let folder = File::open(folder)?;
            Ok((
                Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
                Some(folder),
            ))
        }
        _ => Ok((path.to_owned(), None)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn opening_removes_a_stale_socket_and_does_not_disturb_a_live_one() {
        let folder = tempfile::tempdir().unwrap();
        let [stale, live] = ["stale.sock", "live.sock"].map(|name| folder.path().join(name));
        drop(UnixListener::bind(&stale).unwrap());
        let other = UnixListener::bind(&live).unwrap();
        other.set_nonblocking(true).unwrap();

        let _own = Listener::open(folder.path()).unwrap();
        assert!(!stale.exists() && live.exists());
        assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
