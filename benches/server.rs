//! A stdio MCP server that costs as little as one can, so that the bridge is what gets measured.
//!
//! It lists `echo`, `leak` and as many `echo_N` as its argument says. `leak` returns the variable
//! `SECRET_0`; any other tool returns its `nonce`, followed by its `filler`.

mod text;

use std::io::{BufRead, BufReader, BufWriter, Write};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use text::Filler;

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params<'a> {
    name: &'a str,
    protocol_version: &'a str,
    arguments: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    nonce: u64,
    filler: Filler,
}

fn main() -> anyhow::Result<()> {
    let extra_tools = std::env::args().nth(1).map_or(Ok(0), |n| n.parse())?;
    let mut input = BufReader::with_capacity(1 << 16, std::io::stdin());
    // Not `Stdout`, which searches all that it is given for newlines.
    let stdout = std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned()?;
    let mut out = BufWriter::with_capacity(1 << 16, std::fs::File::from(stdout));
    let mut line = String::new();
    let (mut filler, mut quoted) = (Filler::default(), String::from("\"\""));
    while input.read_line(&mut line)? > 0 {
        let Request { id, method, params } = serde_json::from_str(&line)?;
        if let Some(id) = id {
            write!(out, r#"{{"jsonrpc":"2.0","id":{id},"#)?;
            if method == "tools/call" && params.name != "leak" {
                if filler != params.arguments.filler {
                    filler = params.arguments.filler;
                    quoted = serde_json::to_string(&filler.text())?;
                }
                let (nonce, rest) = (params.arguments.nonce, &quoted[1..]);
                write!(
                    out,
                    r#""result":{{"content":[{{"type":"text","text":"{nonce}{rest}}}]}}"#
                )?;
            } else if let Some(result) = result(method, &params, extra_tools) {
                write!(out, r#""result":{result}"#)?;
            } else {
                write!(
                    out,
                    r#""error":{{"code":-32601,"message":"no such method"}}"#
                )?;
            }
            out.write_all(b"}\n")?;
        }
        if !input.buffer().contains(&b'\n') {
            out.flush()?;
        }
        line.clear();
    }
    Ok(())
}

fn result(method: &str, params: &Params, extra_tools: usize) -> Option<Value> {
    Some(match method {
        "initialize" => json!({
            "protocolVersion": params.protocol_version,
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "bench-server", "version": "1" },
        }),
        "ping" => json!({}),
        "tools/list" => {
            let tools: Vec<_> = ["echo".to_owned(), "leak".to_owned()]
                .into_iter()
                .chain((0..extra_tools).map(|n| format!("echo_{n}")))
                .map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }))
                .collect();
            json!({ "tools": tools })
        }
        "tools/call" => {
            let secret = std::env::var("SECRET_0").unwrap_or_default();
            json!({ "content": [{ "type": "text", "text": secret }] })
        }
        _ => return None,
    })
}
