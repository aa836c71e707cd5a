//! Input: a cap, a chunk size and a stream. The parser must agree with one that has it all at once.

#![no_main]

#[path = "../../src/wire/sse.rs"]
mod sse;

use sse::{Event, Parser};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[cap, chunk, ref stream @ ..] = input else {
        return;
    };
    let parse = |chunk: usize| {
        let (mut parser, mut events) = (Parser::new(cap.into()), Vec::new());
        for mut chunk in stream.chunks(chunk) {
            events.extend(std::iter::from_fn(|| parser.next(&mut chunk)));
            assert!(chunk.is_empty());
        }
        (
            events,
            parser.last_id().map(<[u8]>::to_vec),
            parser.retry_ms(),
        )
    };
    let mut whole = parse(usize::MAX);
    assert_eq!(parse(usize::from(chunk % 16) + 1), whole);
    whole.0.retain(|event| *event != Event::TooLarge);
    assert_eq!(whole.0, textbook(stream, cap.into()));
});

fn textbook(stream: &[u8], cap: usize) -> Vec<Event> {
    let stream = stream.strip_prefix("\u{feff}".as_bytes()).unwrap_or(stream);
    let text: String = stream.iter().map(|&byte| char::from(byte)).collect();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut data, mut kind) = (Vec::new(), Vec::new(), "");
    for line in text
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'))
    {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        if name == "data" {
            data.push(value);
        } else if name == "event" {
            kind = value;
        } else if line.is_empty() {
            let bytes: Vec<u8> = data.join("\n").chars().map(|c| c as u8).collect();
            if !data.is_empty() && bytes.len() <= cap {
                events.push(match kind {
                    "" | "message" => Event::Message(bytes),
                    "endpoint" => Event::Endpoint(bytes),
                    _ => Event::Other,
                });
            }
            (data, kind) = (Vec::new(), "");
        }
    }
    events
}
