//! The ways in which a credential travels. Each has a file, with two steps: `find` says which
//! placeholders a request carries, and `put` sends their values in the same way. `postgres` is
//! not HTTP, and takes a whole connection.

pub(super) mod aws;
mod field;
mod fields;
mod header;
pub(super) mod postgres;

use std::sync::Arc;

use super::binding::{Binding, Released};
use super::program::Program;
use super::request::{Request, Stop};
use crate::scrub::Echo;

/// The request is left as it is. The bindings may be another program's.
pub(super) async fn find(
    program: &Program,
    request: &mut Request,
) -> Result<Vec<Arc<Binding>>, Stop> {
    let bindings = program.bindings.lock().clone();
    let mut carried = header::find(request, &bindings)?;
    // A presigned URL holds the session token, and is to be refused for what it is.
    carried.extend(aws::find(program, request, &bindings).await?);
    carried.extend(field::find(program, request, &bindings).await?);
    carried.sort_by(|a, b| (&a.name, &a.holder).cmp(&(&b.name, &b.holder)));
    carried.dedup_by(|a, b| Arc::ptr_eq(a, b));
    Ok(carried)
}

/// Returns each text that was put in, with the one that it replaced.
pub(super) async fn put(request: &mut Request, released: &[Released]) -> Result<Vec<Echo>, Stop> {
    let mut echoes = header::put(request, released)?;
    echoes.extend(field::put(request, released).await?);
    aws::put(request, released).await?;
    Ok(echoes)
}
