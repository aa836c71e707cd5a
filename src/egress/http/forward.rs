//! Takes one request to its host: check, release, swap, send, scrub.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode};
use tokio_util::sync::CancellationToken;

use super::host::{HostLink, REPLY_BUFFER};
use super::message::MOST_HEADERS;
use super::reply::Reply;
use super::scrub::Scrubbing;
use crate::config::{Host, host_and_port};
use crate::egress::binding::{Binding, Released};
use crate::egress::program::{Carries, Program, Unreached};
use crate::egress::refusal::{Destination, Refusal};
use crate::egress::request::{Body, Loan, Request, Stop};
use crate::egress::ways;
use crate::plan::Route;

/// A host that has agreed to another protocol.
pub(super) struct Upgrade {
    pub host: OnUpgrade,
    /// A secret that the request carried.
    pub binding: Option<Arc<Binding>>,
}

/// `link` keeps the connection to the host for the next request.
pub(super) async fn forward(
    program: &Program,
    mut request: Request,
    route: Route,
    link: &mut Option<HostLink>,
    left: &CancellationToken,
) -> Result<(Reply, Option<Upgrade>), Stop> {
    let to = request.to.clone();
    agree(&mut request.head, &to)?;
    let carried = ways::find(program, &mut request).await?;
    let released = program.release(carried, &mut request, left).await?;

    // The program has had its 100 Continue already.
    request.head.headers.remove(header::EXPECT);
    let has_secret = released.iter().any(|Released { binding, .. }| {
        binding.sign.is_none() && !ways::aws::is_session_token(&request, binding)
    });
    let scrubbing = (request.tls)
        .then(|| Scrubbing::prepare(&mut request.head.headers, has_secret, &program.scrubber));
    let echoes = ways::put(&mut request, &released).await?;

    let link = connected(program, link, &request, route).await?;
    // The owner or the host may have kept the request waiting.
    for Released { binding, .. } in &released {
        program.may_send(binding)?;
        program.ledger.allowed(&to, Some(&binding.name));
    }
    let binding = released.into_iter().next().map(|it| it.binding);
    let mut body = request.body;
    match &binding {
        Some(binding) if !body.is_whole() => body = until_withdrawn(body, program, binding),
        Some(_) => {}
        None => program.ledger.allowed(&to, None),
    }
    let sending = hyper::Request::from_parts(request.head, body);
    let response = on_loan(request.loans, async {
        link.sender.send_request(sending).await
    })
    .await?;
    let mut response = response.map_err(|error| unanswered(program, &to, &error))?;

    let upgrade = (response.status() == StatusCode::SWITCHING_PROTOCOLS).then(|| Upgrade {
        host: hyper::upgrade::on(&mut response),
        binding,
    });
    let mut reply = Reply::of_host(response);
    if let Some(scrubbing) = scrubbing {
        reply = scrubbing.apply(reply, echoes).await.map_err(|why| {
            let what = format!("a reply of {to} that cannot be scrubbed: {why}");
            held_back(program, &to, &what)
        })?;
    }
    Ok((reply, upgrade))
}

/// Sends a request unless one of its loans is revoked first, and tells the lenders how it ended.
async fn on_loan<B: hyper::body::Body>(
    loans: Vec<Box<dyn Loan>>,
    sending: impl Future<Output = hyper::Result<hyper::Response<B>>>,
) -> Result<hyper::Result<hyper::Response<B>>, Refusal> {
    let mut revocations = Vec::from_iter(loans.iter().map(|loan| loan.revoked()));
    let revoked = poll_fn(move |context| {
        let mut polls = revocations.iter_mut().map(|it| it.as_mut().poll(context));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    });
    let response = tokio::select! {
        biased;
        () = revoked => return Err(Refusal::Revoked),
        response = sending => response,
    };
    let reply = response.as_ref().ok();
    let length = reply.map_or(0, |reply| reply.body().size_hint().lower() as usize);
    for loan in loans {
        loan.close_request(reply.map(hyper::Response::status), length);
    }
    Ok(response)
}

/// The request must name the host that was dialled, and no other (domain fronting).
fn agree(request: &mut Parts, to: &Destination) -> Result<(), Refusal> {
    if request.method == Method::CONNECT {
        return Err(Refusal::Connect);
    }
    let is_it = |text: &str| {
        host_and_port::<Host>(text)
            .is_ok_and(|(host, port)| host.is(&to.host) && port.is_none_or(|port| port == to.port))
    };
    let mut hosts = request.headers.get_all(header::HOST).iter();
    let (Some(host), None) = (hosts.next(), hosts.next()) else {
        return Err(Refusal::HostHeader);
    };
    if !host.to_str().is_ok_and(is_it)
        || !request.uri.authority().is_none_or(|it| is_it(it.as_str()))
    {
        return Err(Refusal::HostHeader);
    }
    if let (Some(_), Some(path)) = (request.uri.authority(), request.uri.path_and_query()) {
        request.uri = path.clone().into();
    }
    Ok(())
}

/// The kept connection to the host, or a new one if the host has closed that.
async fn connected<'a>(
    program: &Program,
    link: &'a mut Option<HostLink>,
    request: &Request,
    route: Route,
) -> Result<&'a mut HostLink, Stop> {
    if let Some(mut kept) = link.take()
        && kept.sender.ready().await.is_ok()
    {
        return Ok(link.insert(kept));
    }
    let carries = match request.tls {
        true => Carries::OurTls,
        false => Carries::Plain,
    };
    let answer = match program.dial(&request.to, route, carries).await {
        Ok(stream) => return Ok(link.insert(HostLink::new(stream).await.or(Err(Stop::Broken))?)),
        Err(Unreached::Refused(why)) => refusal(program, &request.to, &why),
        Err(Unreached::Failed(error)) => message(
            StatusCode::BAD_GATEWAY,
            &format!("found that the host {error}"),
        ),
    };
    Err(Stop::Answered(answer))
}

/// An upload that a secret has begun breaks off once that secret may no longer be sent.
fn until_withdrawn(body: Body, program: &Program, binding: &Arc<Binding>) -> Body {
    let authority = program.authority.clone();
    let binding = binding.clone();
    Body::stream(Checked(body, move || {
        let holds = authority.check(binding.holder.as_deref());
        holds.map_err(|lapse| io::Error::other(Refusal::Lapsed(binding.name.clone(), lapse)))
    }))
}

/// A body, and a check that comes before each of its pieces.
struct Checked<F>(Body, F);

impl<F: Fn() -> io::Result<()> + Unpin> hyper::body::Body for Checked<F> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(context));
        Poll::Ready(frame.map(|frame| self.1().and(frame)))
    }
}

fn unanswered(program: &Program, to: &Destination, error: &hyper::Error) -> Stop {
    if !error.is_parse() {
        return Stop::caused_by(error);
    }
    let why = match error.is_parse_too_large() {
        true => format!(
            "has over {MOST_HEADERS} headers or {} KiB of them",
            REPLY_BUFFER >> 10
        ),
        false => format!("is not HTTP/1.1 ({error})"),
    };
    held_back(program, to, &format!("a reply of {to} that {why}"))
}

fn held_back(program: &Program, to: &Destination, what: &str) -> Stop {
    program
        .ledger
        .failed(to, format_args!("did not get {what}"));
    Stop::Answered(message(
        StatusCode::BAD_GATEWAY,
        &format!("held back {what}"),
    ))
}

pub(super) fn refusal(
    program: &Program,
    to: &Destination,
    why: &Refusal,
) -> hyper::Response<Bytes> {
    let text = format!(
        "refused this request to {to}: {}",
        program.ledger.explain(why)
    );
    message(why.status(), &text)
}

/// Most clients of an API show the `message` of an error.
fn message(status: StatusCode, text: &str) -> hyper::Response<Bytes> {
    let body = serde_json::json!({"message": format!("mcp-valet {text}")});
    let mut response = hyper::Response::new(format!("{body}\n").into());
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}
