//! Tests that drive the real binary, with real processes and sockets.

mod support;
