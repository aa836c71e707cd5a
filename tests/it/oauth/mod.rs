//! OAuth, through `login`, `logout` and attempts.

mod attempts;
mod client_credentials;
mod init;
mod login;
mod provider;
mod providers;
mod refresh;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use serde_json::{Value, json};
use url::Url;

use self::provider::Provider;
use crate::support::scratch::spawn_piped;
use crate::support::{Client, Ran, Scratch, text_of};

/// An attempt file whose server `s` is a provider's.
struct Account {
    scratch: Scratch,
    provider: Provider,
}

impl Account {
    /// `oauth` is that key's value, and whatever should follow it in the file.
    fn new(oauth: &str) -> Self {
        let account = Self {
            scratch: Scratch::new(),
            provider: Provider::start(),
        };
        account.configure(oauth);
        account
    }

    fn signed_in() -> Self {
        let account = Self::new("true");
        account.login().expect_code(0);
        account
    }

    fn configure(&self, oauth: &str) {
        let url = self.provider.origin() + "/mcp";
        let file = format!("[servers.s]\nurl = '{url}'\ndefault = 'allow'\noauth = {oauth}\n");
        self.scratch.attempt(&file);
    }

    fn login(&self) -> Ran {
        self.login_pasting(|redirect| redirect.to_string())
    }

    /// Runs `login --no-browser`, and pastes what `paste` makes of the redirect.
    fn login_pasting(&self, paste: impl FnOnce(Url) -> String) -> Ran {
        let mut child = spawn_piped(&mut self.scratch.command(&["login", "s", "--no-browser"]));
        let mut pipe = BufReader::new(child.0.stdout.take().unwrap());
        let (mut stdout, mut stderr) = (String::new(), String::new());
        if pipe.read_line(&mut stdout).unwrap() > 0 {
            let pasted = paste(self.provider.consent(&stdout));
            writeln!(child.0.stdin.take().unwrap(), "{pasted}").unwrap();
        }
        let code = child.wait();
        pipe.read_to_string(&mut stdout).unwrap();
        child
            .0
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut stderr)
            .unwrap();
        Ran {
            code,
            stdout,
            stderr,
        }
    }

    /// The store's one file.
    fn file(&self) -> PathBuf {
        let pattern = self.scratch.state_dir().join("oauth/*.json");
        let mut files = Vec::from_iter(glob::glob(pattern.to_str().unwrap()).unwrap().flatten());
        assert_eq!(files.len(), 1, "{files:?}");
        files.remove(0)
    }

    fn stored(&self) -> Value {
        serde_json::from_slice(&fs::read(self.file()).unwrap()).unwrap()
    }

    /// Makes the stored access token an old one, with this many seconds left.
    fn age(&self, left: i64) {
        let (mut record, now) = (self.stored(), chrono::Utc::now());
        let tokens = &mut record["session"]["tokens"];
        tokens["issued_at"] = json!(now - chrono::TimeDelta::hours(1));
        tokens["expires_at"] = json!(now + chrono::TimeDelta::seconds(left));
        fs::write(self.file(), record.to_string()).unwrap();
    }

    /// A new attempt can make a call.
    #[track_caller]
    fn assert_works(&self) {
        let mut serve = self.scratch.serve();
        assert_eq!(serve.bare_client("s").text("echo", say("hi")), "hi");
        serve.finish().expect_code(0);
    }
}

fn say(text: &str) -> Value {
    json!({"text": text})
}

/// The words of a call that fails, be it as an error or as a result.
#[track_caller]
fn failure(client: &mut Client, arguments: Value) -> String {
    let answer = client.call("echo", arguments);
    assert!(
        answer["error"].is_object() || answer["result"]["isError"] == true,
        "{answer}"
    );
    text_of(&answer).to_owned()
}
