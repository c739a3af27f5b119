//! rmcp's stdio transport, with two changes. It tells us when the client hangs up, since rmcp lets
//! calls run on. And it writes a message from one buffer, which is quicker for a long text.

use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::{Mutex, watch};

use crate::protocol::MAX_ARGUMENT_BYTES;

const LINE_CAPACITY: usize = 64 << 10;

pub struct Stdio {
    inner: AsyncRwTransport<RoleServer, StdioReader, DuplexStream>,
    output: Output,
    hung_up: watch::Sender<bool>,
}

#[derive(Clone)]
struct Output(Arc<Mutex<StdioWriter>>);

pub fn stdio() -> (Stdio, watch::Receiver<bool>) {
    let (input, output) = stdio_pipes();
    let output = Output(Arc::new(output.into()));
    // rmcp answers a malformed request by itself, and those answers take turns with ours.
    let (own_answers, answers) = tokio::io::duplex(LINE_CAPACITY);
    tokio::spawn(output.clone().forward(answers));
    // With room to spare, so that arguments just over the limit get the pipeline's clearer error.
    let inner =
        AsyncRwTransport::new(input, own_answers).with_max_line_length(MAX_ARGUMENT_BYTES * 2);
    let (hung_up, watcher) = watch::channel(false);
    (Stdio { inner, output, hung_up }, watcher)
}

impl Output {
    async fn write_line(self, mut line: Vec<u8>) -> io::Result<()> {
        line.push(b'\n');
        let mut stdout = self.0.lock().await;
        stdout.write_all(&line).await?;
        stdout.flush().await
    }

    async fn forward(self, lines: DuplexStream) -> io::Result<()> {
        let mut lines = BufReader::new(lines).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            self.clone().write_line(line).await?;
        }
        Ok(())
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let output = self.output.clone();
        async move {
            let mut line = Vec::with_capacity(LINE_CAPACITY);
            serde_json::to_writer(&mut line, &message)?;
            // In a task of its own, since rmcp may drop this future, and half a line would spoil the next.
            tokio::spawn(output.write_line(line)).await?
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let message = self.inner.receive().await;
        if message.is_none() {
            self.hung_up.send_replace(true);
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}
