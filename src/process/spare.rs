//! A guard that is started ahead of its orders, so that it loads while the attempt is planned.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Child, Io, Keeper};

#[derive(Clone, Default)]
pub(super) struct Spare(Arc<Mutex<Option<Child>>>);

impl fmt::Debug for Spare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Spare")
    }
}

impl Keeper {
    /// Starts the guard of the next server. If that fails, the server's own start says why.
    pub(crate) fn start_spare(&mut self) {
        let spare = Child::start_guard(self, Io::Piped).ok();
        self.spare = Spare(Arc::new(Mutex::new(spare)));
    }

    pub(super) fn take_spare(&self, io: Io) -> Option<Child> {
        let mut spare = self.spare.0.lock().take_if(|_| io == Io::Piped)?;
        matches!(spare.guard.try_wait(), Ok(None)).then_some(spare)
    }

    /// Ends it, if no server has needed it. Without orders it has nothing to clean up.
    pub(crate) async fn end_spare(&self) {
        if let Some(mut spare) = self.take_spare(Io::Piped) {
            let _ = spare.guard.kill().await;
        }
    }
}
