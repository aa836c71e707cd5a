//! Input: what a WebSocket server sends. Every byte of payload must go through the scrubbing.

#![no_main]

#[path = "../../src/egress/http/websocket.rs"]
mod websocket;

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

fn pass(input: &[u8], scrub: impl Fn(Bytes) -> Bytes) -> (bool, Vec<u8>) {
    let mut out = Vec::new();
    let passed = {
        let passing = pin!(websocket::pass_messages(input, &mut out, scrub, || |_| {
            true
        }));
        passing.poll(&mut Context::from_waker(Waker::noop()))
    };
    (matches!(passed, Poll::Ready(Ok(()))), out)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (_, out) = pass(input, |message| message);
    assert!(out.len() <= input.len() + input.len() / 32);
    assert_eq!(pass(&out, |message| message), (true, out.clone()));
    let messages = Cell::new(0);
    let (_, heads) = pass(input, |_| {
        messages.set(messages.get() + 1);
        Bytes::new()
    });
    assert_eq!(heads.len(), 2 * messages.get());
});
