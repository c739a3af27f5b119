//! What is known of each file, which of them wait to be read, and whose each column is.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use carina_tree::{Cursor, Id, Tree};
use carina_workspace::Stamp;

use crate::matrix::{LANE_COLUMNS, Matrix};
use crate::reader::{Batch, Finding};
use crate::record::Record;
use crate::store::{self, Records};

const JOBS_AT_ONCE: usize = 256;
/// A gibibyte of filters. Further files are always searched.
const MAX_LANES: usize = 1 << 17;
/// How often an index in use is checked for the writes that raise no event.
const AUDIT_INTERVAL: Duration = Duration::from_secs(60);
/// It is saved when one file in this many has been read since the last time.
const SAVE_RATIO: usize = 50;

/// What the index can say of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It has yet to be read, or checked against what was read.
    Pending,
    /// It cannot be indexed.
    Opaque,
    Binary,
    /// None of its blocks can match.
    RuledOut,
    /// Some of its blocks may match.
    Candidate,
}

pub struct Job {
    pub path: Arc<[u8]>,
    /// A file that still has this stamp need not be read.
    pub known: Option<Stamp>,
    id: Id,
    version: u64,
}

struct File {
    path: Arc<[u8]>,
    record: Option<Record>,
    /// What is read of another version is dropped.
    version: u64,
    queued: bool,
}

pub struct Catalog {
    cursor: Cursor,
    /// Those that were loaded, until the tree says which files exist.
    saved: Records,
    ids: HashMap<Arc<[u8]>, Id>,
    files: Vec<Option<Box<File>>>,
    /// By id, for a query that no block meets.
    pub standings: Vec<Standing>,
    queue: VecDeque<Id>,
    last_version: u64,
    last_audit: Instant,
    unsaved: usize,
    /// For each lane, a bit for each column that is in use.
    pub used: Vec<u8>,
    /// By column.
    pub owners: Vec<u32>,
    free_lanes: Vec<usize>,
}

impl Catalog {
    pub fn new(saved: Records, lanes: usize) -> Self {
        Self {
            cursor: Cursor::default(),
            saved,
            ids: HashMap::new(),
            files: Vec::new(),
            standings: Vec::new(),
            queue: VecDeque::new(),
            last_version: 0,
            last_audit: Instant::now(),
            unsaved: 0,
            used: vec![0; lanes],
            owners: vec![0; lanes * LANE_COLUMNS],
            free_lanes: Vec::new(),
        }
    }

    pub fn file_count(&self) -> usize {
        self.ids.len()
    }

    pub fn record(&self, id: Id) -> Option<&Record> {
        self.files.get(id)?.as_ref()?.record.as_ref()
    }

    pub fn follow(&mut self, tree: &Tree) {
        let Some(changes) = tree.events_since(&mut self.cursor) else { return self.restart(tree) };
        for path in changes {
            if let Some(id) = self.ids.remove(path) {
                self.set_record(id, None);
                (self.files[id], self.standings[id]) = (None, Standing::RuledOut);
            }
            tree.id(path).into_iter().for_each(|id| self.add(path.into(), id, None));
        }
    }

    /// Any file may have changed, so each must be checked against its stamp.
    fn restart(&mut self, tree: &Tree) {
        let mut known = mem::take(&mut self.saved);
        let files = mem::take(&mut self.files).into_iter().flatten();
        known.extend(files.filter_map(|file| Some((file.path, file.record?))));
        (self.ids, self.queue, self.standings) = Default::default();
        self.used.fill(0);
        for (path, id) in tree.numbered_files() {
            self.add(path.into(), id, known.remove(path).filter(|record| record.settled));
        }
        self.free_lanes = (0..self.used.len()).rev().filter(|&lane| self.used[lane] == 0).collect();
        self.last_audit = Instant::now();
    }

    fn add(&mut self, path: Arc<[u8]>, id: Id, record: Option<Record>) {
        if self.files.len() <= id {
            self.files.resize_with(id + 1, || None);
            self.standings.resize(id + 1, Standing::RuledOut);
        }
        self.last_version += 1;
        self.ids.insert(path.clone(), id);
        let file = File { path, record: None, version: self.last_version, queued: true };
        (self.files[id], self.standings[id]) = (Some(file.into()), Standing::Pending);
        self.set_record(id, record);
        self.queue.push_back(id);
    }

    /// Gives up the columns of the file's last record, and takes those of this one.
    fn set_record(&mut self, id: Id, record: Option<Record>) {
        let Some(file) = &mut self.files[id] else { return };
        for block in record.iter().flat_map(|record| &record.blocks) {
            self.used[block.lane()] |= block.bit();
            self.owners[block.column as usize] = id as u32;
        }
        for block in mem::replace(&mut file.record, record).iter().flat_map(|old| &old.blocks) {
            self.used[block.lane()] &= !block.bit();
            self.free_lanes.extend((self.used[block.lane()] == 0).then_some(block.lane()));
        }
    }

    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || self.last_audit.elapsed() > AUDIT_INTERVAL
    }

    /// Queues an audit if one is due, and tells for how many threads there is work.
    pub fn plan_work(&mut self) -> usize {
        if self.last_audit.elapsed() > AUDIT_INTERVAL {
            self.last_audit = Instant::now();
            for (id, file) in self.files.iter_mut().enumerate() {
                let is_new = file.as_mut().is_some_and(|it| !mem::replace(&mut it.queued, true));
                self.queue.extend(is_new.then_some(id));
            }
        }
        self.queue.len().div_ceil(JOBS_AT_ONCE)
    }

    pub fn take_jobs(&mut self) -> Vec<Job> {
        let jobs = std::iter::from_fn(|| self.queue.pop_front()).filter_map(|id| {
            let file = self.files[id].as_mut().filter(|file| file.queued)?;
            file.queued = false;
            let known = file.record.as_ref().filter(|it| it.settled).map(|it| it.stamp);
            Some(Job { path: file.path.clone(), known, id, version: file.version })
        });
        jobs.take(JOBS_AT_ONCE).collect()
    }

    pub fn publish(&mut self, Batch { findings, lanes, .. }: Batch, matrix: &mut Matrix) {
        let places: Vec<_> = lanes.iter().map_while(|_| self.take_lane()).collect();
        places.iter().zip(&lanes).for_each(|(&place, lane)| matrix.write(place, lane));
        for (Job { id, version, .. }, finding) in findings {
            if !matches!(self.files.get(id), Some(Some(file)) if file.version == version) {
                continue;
            }
            match finding {
                Finding::Unchanged => {}
                Finding::Read(mut new) if new.blocks.iter().all(|it| it.lane() < places.len()) => {
                    new.blocks.iter_mut().for_each(|block| block.move_to(places[block.lane()]));
                    self.set_record(id, Some(new));
                    self.unsaved += 1;
                }
                Finding::Read(_) | Finding::Opaque => self.set_record(id, None),
            }
            self.standings[id] = match self.record(id) {
                None => Standing::Opaque,
                Some(record) if record.binary => Standing::Binary,
                Some(_) => Standing::RuledOut,
            };
        }
        self.free_lanes.extend(places.into_iter().filter(|&lane| self.used[lane] == 0));
    }

    fn take_lane(&mut self) -> Option<usize> {
        self.free_lanes.pop().or_else(|| {
            let lane = Some(self.used.len()).filter(|&lanes| lanes < MAX_LANES)?;
            self.used.push(0);
            self.owners.extend([0; LANE_COLUMNS]);
            Some(lane)
        })
    }

    /// Encoded, if saving them now is worth its cost.
    pub fn records_to_save(&mut self) -> Option<Vec<u8>> {
        if self.unsaved <= self.file_count() / SAVE_RATIO {
            return None;
        }
        self.unsaved = 0;
        let files = self.files.iter().flatten();
        Some(store::encode(files.filter_map(|it| Some((&*it.path, it.record.as_ref()?))).collect()))
    }
}
