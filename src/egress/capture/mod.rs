//! How a program's connections come to us. Each is handed to `decide::connection`.

mod namespace;
