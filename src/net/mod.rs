//! The one HTTP and TLS client. A [`Client`] sends requests over what a [`Connector`] opens, which
//! trusts what its [`Tls`] does.

#![forbid(unsafe_code)]

mod address;
mod body;
mod client;
mod connector;
mod cookies;
mod database;
mod error;
mod origin;
mod proxy;
mod redirect;
mod retry_after;
mod tcp;
mod tls;
mod verifier;

pub(crate) use address::Address;
pub(crate) use body::Body;
pub(crate) use client::{Client, Recall, Response, drain, media_type};
pub(crate) use connector::Connector;
pub(crate) use cookies::Cookies;
pub(crate) use database::{Verify, handshake};
pub(crate) use error::Error;
pub(crate) use origin::within_origin;
pub(crate) use redirect::follow_redirects;
pub(crate) use retry_after::retry_after;
pub(crate) use tls::{Stream, Tls, certificates};
