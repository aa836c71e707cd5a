//! A runner written against the Rust API of 0.1.0. It must compile unchanged, so only add to it.

use std::borrow::Cow;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use mcp_valet::{
    Attempt, Call, Config, ConfigError, Confirm, Endpoint, Error, Event, HealthEntry, Options,
    Plan, Ready, Remember,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{one_server, snapshot};
use crate::support::BINARY;

/// Names every field with its type. A variant that could be matched without `..` still is.
fn kind(event: Event) -> &'static str {
    match event {
        Event::Ready(Ready {
            bearer,
            servers,
            clients,
            evidence,
            prompt,
            ..
        }) => {
            let _: (String, Value, Value, String) = (bearer, clients, evidence, prompt);
            for Endpoint {
                slug,
                required,
                url,
                bearer_token_env,
                command,
                args,
                ..
            } in servers
            {
                let _: (String, bool, Option<Vec<String>>) = (slug, required, args);
                let _: [Option<String>; 3] = [url, bearer_token_env, command];
            }
            "ready"
        }
        Event::Confirm(Confirm {
            id,
            server,
            tool,
            arguments,
            rule,
            risk,
            ..
        }) => {
            let _: (u64, [String; 2], [Option<String>; 2]) = (id, [server, rule], [tool, risk]);
            let _: Option<Box<RawValue>> = arguments;
            "confirm"
        }
        Event::Withdrawn { id: count } | Event::Dropped { calls: count } => {
            let _: u64 = count;
            "count"
        }
        Event::Health { tool_servers } => {
            let entries: Vec<HealthEntry> = tool_servers;
            for HealthEntry {
                slug,
                started,
                last_started_at,
            } in entries
            {
                let _: (String, bool, DateTime<Utc>) = (slug, started, last_started_at);
            }
            "health"
        }
        Event::Call(call @ Call { .. }) => {
            let _: ([Arc<str>; 2], Cow<'static, str>) = ([call.server, call.rule], call.method);
            let _: (String, Option<String>, f64) = (call.tool, call.approver, call.duration_ms);
            let _: [&'static str; 2] = [call.decision, call.outcome];
            let _: [usize; 2] = [call.request_bytes, call.reply_bytes];
            "call"
        }
        Event::Message(fields) | Event::Wake(fields) => {
            let _: Value = fields;
            "message"
        }
        Event::Error(Error {
            code,
            message,
            server,
            reference,
            reason,
            fatal,
            ..
        }) => {
            let _: (String, [Option<String>; 2]) = (message, [server, reference]);
            let _: (Option<&'static str>, bool) = (reason, fatal);
            code
        }
        _ => "later",
    }
}

const _: fn() = || {
    fn shared<T: Send + Sync + 'static>() {}
    fn plain<T: Clone + Debug + Send + Sync>() {}
    fn written<T: Debug + Serialize + Send + Sync>() {}
    fn stored<T: Clone + Debug + Serialize + DeserializeOwned>() {}
    fn failure<T: std::error::Error + Clone + Send + Sync>() {}
    fn key<T: Copy + Eq + std::hash::Hash>(_: [T; 4]) {}
    let _ = [
        shared::<Attempt>,
        shared::<Options>,
        plain::<Config>,
        plain::<Plan>,
    ];
    let _ = [
        written::<Event>,
        written::<Ready>,
        written::<Call>,
        written::<Error>,
    ];
    let _ = [stored::<Confirm>, stored::<Remember>, stored::<HealthEntry>];
    let _ = [
        failure::<Error>,
        failure::<ConfigError>,
        written::<Endpoint>,
    ];
    key([
        Remember::Tool,
        Remember::Risk,
        Remember::Server,
        Remember::All,
    ]);
    let _ = (Endpoint::default(), Event::Withdrawn { id: 1 });
    let _: fn(&Path) -> Result<Config, ConfigError> = Config::load;
    let _: fn(&str) -> Result<Config, ConfigError> = Config::from_json;
    let _: fn(Config, &str) -> Result<Config, ConfigError> = Config::with_profile;
};

#[tokio::test]
async fn a_runner_of_the_first_release_compiles_and_runs() -> Result<(), Error> {
    let scratch = one_server("", "default = 'allow'");
    let config = Config::load(&scratch.path("valet.toml")).unwrap();
    let evidence: Value = mcp_valet::plan(&config).evidence();
    assert_eq!(evidence["granted"][0]["server"], "s");
    let options = Options::new(BINARY, scratch.state_dir()).log(|_: &str| {});
    let attempt = Attempt::start(config, Options::clone(&options));
    assert_eq!(attempt.next_event().await.map(kind), Some("ready"));
    assert_eq!(attempt.next_event().await.map(kind), Some("health"));
    let unknown = attempt.answer(7_u64, true, Some(Remember::All));
    assert_eq!(unknown.unwrap_err().code, "unknown_question");
    let () = attempt.rotate("token", "second-made-up-token").await?;
    let () = attempt.set_grants(&snapshot(&[]).to_string())?;
    let () = attempt.stop().await;
    assert_eq!(attempt.try_next_event().map(kind), Some("health"));
    let health: Vec<HealthEntry> = mcp_valet::health(&scratch.state_dir());
    assert!(health[0].started);
    Ok(())
}
