//! Serves the requests of one connection, one after another, and then any WebSocket.
//!
//! Each connection of the program has one to the host, so the two keep alive and end together.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Frame;
use hyper::{Method, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{
    AsyncBufReadExt, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf, copy, copy_buf,
    split,
};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::forward::{self, Upgrade};
use super::host::HostLink;
use super::message::{Fault, Framing, read_head};
use super::reply::{Asked, Reply, lists};
use super::websocket::{LONGEST_MESSAGE, pass_messages};
use crate::egress::program::{BUFFER, Program};
use crate::egress::refusal::{Destination, Refusal};
use crate::egress::request::{Body, Request, Stop};
use crate::egress::slots::Slot;
use crate::net::Stream;
use crate::plan::Route;
use crate::scrub::Masker;

type Reader = BufReader<ReadHalf<Stream>>;
type Writer = BufWriter<WriteHalf<Stream>>;

pub(in crate::egress) struct Connection<'a> {
    pub program: &'a Program,
    pub slot: &'a Slot<'a>,
    pub to: &'a Destination,
    /// `None` if the host is not allowed, which each request is told.
    pub route: Option<Route>,
    pub tls: bool,
}

/// What follows a reply.
enum Next {
    Request,
    Upgrade(Upgrade),
    End,
}

impl Connection<'_> {
    pub(in crate::egress) async fn serve(&self, client: Stream) {
        let (reader, writer) = split(client);
        let mut reader = BufReader::with_capacity(BUFFER, reader);
        let mut writer = BufWriter::new(writer);
        let mut link = None;
        // Between requests a program may be silent for as long as it likes.
        while reader.fill_buf().await.is_ok_and(|next| !next.is_empty()) {
            match self.exchange(&mut reader, &mut writer, &mut link).await {
                Ok(Next::Request) => {}
                Ok(Next::Upgrade(upgrade)) => return self.upgraded(reader, writer, upgrade).await,
                Ok(Next::End) => break,
                Err(_) => return self.slot.reset(),
            }
        }
        drop(link);
        let _ = writer.shutdown().await;
        // Closing with bytes unread would reset the connection, and could lose our last reply.
        let _ = timeout(
            self.patience(),
            copy_buf(&mut reader, &mut tokio::io::sink()),
        )
        .await;
    }

    /// One request and its reply. After an error, a part of that reply is missing.
    async fn exchange(
        &self,
        reader: &mut Reader,
        writer: &mut Writer,
        link: &mut Option<HostLink>,
    ) -> io::Result<Next> {
        let reading = read_head(reader, self.program.limits.header_bytes);
        let (head, framing) = match self.in_time(reading).await {
            Ok(read) => read,
            Err(error) => {
                if let Some(reply) = self.instead(Stop::caused_by(&error)) {
                    reply.write(writer, Asked::default()).await?;
                }
                return Ok(Next::End);
            }
        };
        let is_modern = head.version == Version::HTTP_11;
        let asked = Asked {
            only_head: head.method == Method::HEAD,
            knows_chunks: is_modern,
            keep_alive: is_modern && !lists(&head.headers, "connection", "close"),
        };
        if is_modern && lists(&head.headers, "expect", "100-continue") {
            writer.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
            writer.flush().await?;
        }
        let (pieces, upload) = mpsc::channel(1);
        let request = Request {
            head,
            body: match framing {
                Framing::Length(0) => Body::default(),
                _ => Body::stream(Upload(upload)).counted_by(&self.program.budget),
            },
            to: self.to.clone(),
            tls: self.tls,
            loans: Vec::new(),
        };
        let uploading = async { Ok(self.upload(reader, framing, pieces).await) };
        let replying = self.reply(request, asked, writer, link);
        let (is_whole, next) = tokio::try_join!(uploading, replying)?;
        Ok(if is_whole { next } else { Next::End })
    }

    /// Reads a body to its end, also if nobody takes it, since many programs look at a refusal only
    /// then. Returns whether it was whole.
    async fn upload(
        &self,
        reader: &mut Reader,
        mut framing: Framing,
        pieces: mpsc::Sender<io::Result<Option<Bytes>>>,
    ) -> bool {
        loop {
            let piece = self.in_time(framing.next(reader)).await;
            let is_last = !matches!(piece, Ok(Some(_)));
            let is_whole = piece.is_ok();
            let _ = pieces.send(piece).await;
            if is_last {
                return is_whole;
            }
        }
    }

    async fn reply(
        &self,
        request: Request,
        asked: Asked,
        writer: &mut Writer,
        link: &mut Option<HostLink>,
    ) -> io::Result<Next> {
        let forwarded = async move {
            let route = self.route.ok_or_else(|| self.to.not_listed())?;
            let forwarded = forward::forward(self.program, request, route, link, &self.slot.left);
            let forwarded = forwarded.await;
            // The host may be in the middle of a request or a reply.
            link.take_if(|_| forwarded.is_err());
            forwarded
        };
        let (reply, upgrade) = match forwarded.await {
            Ok(forwarded) => forwarded,
            Err(stop) => (self.instead(stop).ok_or(io::ErrorKind::BrokenPipe)?, None),
        };
        Ok(match (reply.write(writer, asked).await?, upgrade) {
            (_, Some(upgrade)) => Next::Upgrade(upgrade),
            (true, None) => Next::Request,
            (false, None) => Next::End,
        })
    }

    /// What the program gets in place of the host's reply.
    fn instead(&self, stop: Stop) -> Option<Reply> {
        match stop {
            Stop::Refused(why) => {
                self.program.ledger.refused(self.to, &why);
                Some(Reply::own(forward::refusal(self.program, self.to, &why)))
            }
            Stop::Answered(response) => Some(Reply::own(response)),
            Stop::Broken => None,
        }
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.program.limits.slow_sender_seconds)
    }

    async fn in_time<T>(&self, reading: impl Future<Output = Result<T, Fault>>) -> io::Result<T> {
        let limits = &self.program.limits;
        Err(io::Error::other(
            match timeout(self.patience(), reading).await {
                Ok(Ok(read)) => return Ok(read),
                Ok(Err(Fault::Ended)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(Err(Fault::TooLarge)) => Refusal::HeadTooLarge(limits.header_bytes),
                Ok(Err(Fault::Malformed(why))) => Refusal::Malformed(why),
                Err(_) => Refusal::Slow(limits.slow_sender_seconds),
            },
        ))
    }

    async fn upgraded(&self, reader: Reader, writer: Writer, upgrade: Upgrade) {
        let Self { program, to, .. } = *self;
        let passing = self.pass_both_ways(reader, writer, upgrade.host);
        let ended = match &upgrade.binding {
            Some(binding) => program.until_withdrawn(binding, passing).await,
            None => Ok(passing.await),
        };
        let why = match ended.map(|passed| passed.map_err(|error| error.kind())) {
            Err(why) => return program.ledger.refused(to, &why),
            Ok(Err(io::ErrorKind::InvalidData)) => {
                format!("was malformed or over {} MiB", LONGEST_MESSAGE >> 20)
            }
            Ok(Err(io::ErrorKind::OutOfMemory)) => format!("did not fit into {}", program.budget),
            Ok(_) => return,
        };
        let fault = format!("lost its WebSocket to {to}, for a message that {why}");
        program.ledger.failed(to, fault);
    }

    async fn pass_both_ways(
        &self,
        mut from_client: Reader,
        mut to_client: Writer,
        host: hyper::upgrade::OnUpgrade,
    ) -> io::Result<()> {
        let host = host.await.map_err(io::Error::other)?;
        let (mut from_host, mut to_host) = split(TokioIo::new(host));
        let up = async {
            copy(&mut from_client, &mut to_host).await?;
            to_host.shutdown().await
        };
        let down = async {
            if !self.tls {
                copy(&mut from_host, &mut to_client).await?;
                return to_client.shutdown().await;
            }
            let scrub = |message| Masker::new(self.program.scrubber.clone()).push(message, true);
            let room = || {
                let mut lease = self.program.budget.lease();
                move |size| lease.grow_to(size)
            };
            pass_messages(BufReader::new(from_host), to_client, scrub, room).await
        };
        tokio::try_join!(up, down).map(drop)
    }
}

/// The pieces of a request's body, as they are read. Its end is sent too, so that a connection
/// which is dropped does not hand the host half a body as a whole one.
struct Upload(mpsc::Receiver<io::Result<Option<Bytes>>>);

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = ready!(self.0.poll_recv(context));
        let piece = piece.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()));
        Poll::Ready(piece.map(|piece| piece.map(Frame::data)).transpose())
    }
}
