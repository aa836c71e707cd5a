//! `call`: one tool call from inside `run`, for scripts.

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::io::{self, IsTerminal, Read};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Uri, header};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::cli::runtime::block_on;
use crate::cli::{Failure, output};
use crate::isolation::environment::{BEARER_VARIABLE, SERVERS_VARIABLE};
use crate::net::{Client, Connector, Tls};
use crate::text::decode;

const EXAMPLES: &str = "\
Examples, inside `mcp-valet run -- sh`:
  mcp-valet call github get_me
  mcp-valet call github get_issue '{\"owner\":\"o\",\"repo\":\"r\",\"issue_number\":1}'
  mcp-valet call --json docs search - < query.json

Exit status: 1 if the call is refused or its result is an error.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// The server's name in valet.toml
    server: String,
    /// The tool's name
    tool: String,
    /// The arguments as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Print the whole result as JSON instead of its text
    #[arg(long)]
    json: bool,
}

/// A tool's result.
pub(in crate::cli) struct Called {
    raw: Box<RawValue>,
    pub text: String,
    pub is_error: bool,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let arguments = match args.arguments.as_str() {
        "-" => {
            read_stdin().map_err(|error| Failure::usage(format!("cannot read stdin: {error}")))?
        }
        _ => args.arguments,
    };
    let called = block_on(call(&args.server, &args.tool, &arguments))?;
    let printed = match args.json {
        true => output::json_line(called.raw.get()),
        false if io::stdout().is_terminal() => output::say(&called.text),
        false if called.text.ends_with('\n') => output::print(&called.text),
        false => output::print(called.text + "\n"),
    };
    if called.is_error {
        Err(Failure::silent(1))
    } else {
        printed
    }
}

fn read_stdin() -> io::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(decode(&bytes).map_err(io::Error::other)?.to_string())
}

pub(in crate::cli) async fn call(
    server: &str,
    tool: &str,
    arguments: &str,
) -> Result<Called, Failure> {
    let arguments: &RawValue = serde_json::from_str(arguments)
        .map_err(|error| Failure::usage(format!("the arguments are not JSON: {error}")))?;
    if !arguments.get().starts_with('{') {
        return Err(Failure::usage(
            "the arguments must be a JSON object, such as '{\"path\":\"a.txt\"}'",
        ));
    }
    let (url, bearer) = address_of(server)?;
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":{},"arguments":{arguments}}}}}"#,
        json!(tool)
    );
    let reply = post(&url, &bearer, body)
        .await
        .map_err(|error| Failure::failed(format!("{server} at {url}: {error}")))?;

    #[derive(Deserialize)]
    struct Reply {
        result: Option<Box<RawValue>>,
        #[serde(default)]
        error: Value,
    }
    let Reply { result, error } = serde_json::from_slice(&reply)
        .map_err(|_| Failure::failed(format!("{server}: {}", String::from_utf8_lossy(&reply))))?;
    let raw = result.ok_or_else(|| {
        // The endpoint labels its errors for a model, and ours get a label anyway.
        let message = error["message"]
            .as_str()
            .map(|text| text.trim_start_matches("Error: "));
        Failure::failed(message.map_or_else(|| error.to_string(), str::to_owned))
    })?;
    let result: Value = serde_json::from_str(raw.get()).unwrap_or_default();
    let blocks = result["content"]
        .as_array()
        .filter(|blocks| !blocks.is_empty());
    let text = blocks.map_or_else(
        || raw.to_string(),
        |blocks| {
            let texts: Vec<_> = blocks
                .iter()
                .map(|block| {
                    block["text"]
                        .as_str()
                        .map_or_else(|| block.to_string(), str::to_owned)
                })
                .collect();
            texts.join("\n")
        },
    );
    // A result that asks for input is no success: a script cannot give any.
    let is_error = result["isError"] == true || result["resultType"] == "input_required";
    Ok(Called {
        raw,
        text,
        is_error,
    })
}

fn address_of(server: &str) -> Result<(Uri, String), Failure> {
    let (Ok(servers), Ok(bearer)) = (env::var(SERVERS_VARIABLE), env::var(BEARER_VARIABLE)) else {
        return Err(Failure::usage(format!(
            "`call` works inside an attempt, where {SERVERS_VARIABLE} and {BEARER_VARIABLE} are set: try `mcp-valet run -- mcp-valet call …`"
        )));
    };
    let urls: BTreeMap<String, String> = serde_json::from_str(&servers).map_err(|error| {
        Failure::usage(format!(
            "{SERVERS_VARIABLE} is not a JSON object of URLs: {error}"
        ))
    })?;
    let url = urls.get(server).ok_or_else(|| {
        let slugs: Vec<_> = urls.keys().map(String::as_str).collect();
        let slugs = if slugs.is_empty() {
            "none".to_owned()
        } else {
            slugs.join(", ")
        };
        Failure::failed(format!(
            "this attempt hosts no server {server:?}; it hosts: {slugs}"
        ))
    })?;
    Ok((
        url.parse()
            .map_err(|error| Failure::usage(format!("{url}: {error}")))?,
        bearer,
    ))
}

/// Without `Accept` and a session, the endpoint answers in plain JSON however long the call takes.
async fn post(url: &Uri, bearer: &str, body: String) -> Result<Bytes, Box<dyn Error>> {
    let request = Request::post(url)
        .header(header::AUTHORIZATION, format!("Bearer {bearer}"))
        .header(header::CONTENT_TYPE, "application/json")
        .body(Full::new(Bytes::from(body)))?;
    let client = Client::new(Connector::new(Tls::new(Vec::new())));
    let response = client.send(request).await?;
    Ok(response.into_body().collect().await?.to_bytes())
}
