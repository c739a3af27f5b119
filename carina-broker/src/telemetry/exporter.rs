//! Sends spans in batches, on a thread of its own: a collector that is slow or away holds up no call.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use carina_schemas::Result;
use parking_lot::{Condvar, Mutex};

use super::{Telemetry, otlp};
use crate::web::{self, Endpoint, Environment};

const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const SEND_PATIENCE: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);
/// About 20 MB. Further spans are dropped, and counted.
const MAX_QUEUED: usize = 50_000;
/// Each holds a client's environment.
const MAX_QUEUES: usize = 1000;
/// Well under the 4 MiB that receivers take by default.
const SPANS_PER_REQUEST: usize = 2000;
const TRACES_PATH: &str = "/v1/traces";

#[derive(Default)]
pub struct Exporter {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Clients may have different settings, and different variables in them.
    queues: HashMap<Telemetry, Queue>,
    dropped: usize,
    has_thread: bool,
    closing: bool,
}

struct Queue {
    /// Of the caller whose span came first.
    environment: Environment,
    workspace: PathBuf,
    spans: Vec<Vec<u8>>,
}

impl State {
    fn enqueue(&mut self, to: Telemetry, mut new: Queue) {
        let queued: usize = self.queues.values().map(|queue| queue.spans.len()).sum();
        let has_place = self.queues.len() < MAX_QUEUES || self.queues.contains_key(&to);
        let room = if has_place { MAX_QUEUED - queued } else { 0 };
        self.dropped += new.spans.len().saturating_sub(room);
        new.spans.truncate(room);
        match self.queues.get_mut(&to) {
            Some(queue) => queue.spans.extend(new.spans),
            None => self.queues.extend((room > 0).then_some((to, new))),
        }
    }
}

impl Exporter {
    pub(super) fn push(
        self: Arc<Self>,
        to: Telemetry,
        environment: &Environment,
        workspace: &Path,
        span: Vec<u8>,
    ) {
        let mut state = self.state.lock();
        let (environment, workspace) = (environment.clone(), workspace.to_owned());
        state.enqueue(to, Queue { environment, workspace, spans: vec![span] });
        if !state.has_thread {
            let exporter = self.clone();
            state.has_thread = thread::Builder::new().spawn(move || exporter.work()).is_ok();
        }
    }

    /// Gives what is queued one last, short try.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closing = true;
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, |state| state.has_thread, FLUSH_PATIENCE);
    }

    fn work(&self) {
        let (mut state, mut pause) = (self.state.lock(), INTERVAL);
        while !state.queues.is_empty() {
            self.changed.wait_while_for(&mut state, |state| !state.closing, pause);
            let (mut queues, is_last) = (std::mem::take(&mut state.queues), state.closing);
            parking_lot::MutexGuard::unlocked(&mut state, || {
                queues.retain(|to, queue| !queue.send(to) && !is_last)
            });
            // The jitter keeps a fleet from coming back all at once.
            let backoff = pause.mul_f32(1.5 + fastrand::f32()).min(LONGEST_BACKOFF);
            pause = if queues.is_empty() { INTERVAL } else { backoff };
            for (to, newer) in std::mem::replace(&mut state.queues, queues) {
                state.enqueue(to, newer);
            }
            if state.dropped > 0 {
                eprintln!("telemetry: {} spans were dropped", std::mem::take(&mut state.dropped));
            }
        }
        state.has_thread = false;
        self.changed.notify_all();
    }
}

impl Queue {
    /// Whether this is done with. What is left is worth another try.
    fn send(&mut self, to: &Telemetry) -> bool {
        let (endpoint, resource) = match self.destination(to) {
            Ok(destination) => destination,
            Err(error) => {
                eprintln!("telemetry: {error}");
                return true;
            }
        };
        let agent = endpoint.agent();
        while !self.spans.is_empty() {
            let count = self.spans.len().min(SPANS_PER_REQUEST);
            let body = otlp::request(
                resource.iter().map(|(key, text)| (&**key, &**text)),
                &self.spans[..count],
            );
            let mut request = agent.post(&endpoint.url).content_type("application/x-protobuf");
            request
                .headers_mut()
                .into_iter()
                .for_each(|headers| headers.extend(endpoint.headers.clone()));
            let sent = request.config().timeout_global(Some(SEND_PATIENCE)).build().send(&body);
            match sent.map(|response| response.status().as_u16()) {
                Ok(200..300) => {}
                // The statuses that OTLP says to retry.
                Ok(429 | 502..=504) => return false,
                Ok(status) => {
                    eprintln!("telemetry: the collector refused {count} spans with status {status}")
                }
                Err(cause) => {
                    eprintln!("telemetry: the collector cannot be reached: {cause}");
                    return false;
                }
            }
            self.spans.drain(..count);
        }
        true
    }

    fn destination(&self, to: &Telemetry) -> Result<(Endpoint, BTreeMap<String, String>)> {
        let base = &to.endpoint.0;
        let url = web::parse_url(&format!(
            "{}{TRACES_PATH}",
            base.trim_end_matches('/').trim_end_matches(TRACES_PATH)
        ))?;
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let own = [
            ("service.name", env!("CARGO_PKG_NAME")),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("host.name", host.trim()),
            ("carina.workspace", &self.workspace.to_string_lossy()),
        ];
        let mut resource = BTreeMap::from(own.map(|(key, text)| (key.to_owned(), text.to_owned())));
        resource.extend(to.attributes.clone());
        Ok((Endpoint::new(url, &to.headers, &self.environment)?, resource))
    }
}
