//! rmcp's stdio transport, telling us when the client hangs up. rmcp itself lets calls run on.

use std::io;

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use tokio::sync::watch;

use crate::protocol::MAX_ARGUMENT_BYTES;

pub struct Stdio {
    inner: AsyncRwTransport<RoleServer, StdioReader, StdioWriter>,
    hung_up: watch::Sender<bool>,
}

pub fn stdio() -> (Stdio, watch::Receiver<bool>) {
    let (input, output) = stdio_pipes();
    // With room to spare, so that arguments just over the limit get the pipeline's clearer error.
    let inner = AsyncRwTransport::new(input, output).with_max_line_length(MAX_ARGUMENT_BYTES * 2);
    let (hung_up, watcher) = watch::channel(false);
    (Stdio { inner, hung_up }, watcher)
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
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
