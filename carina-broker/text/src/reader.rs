//! Reading files, and cutting them into blocks whose filters are half full.

use std::fs::File;
use std::io::{self, Read};

use carina_scan::content::{is_binary, read_at_least};
use carina_workspace::encoding::{UTF8_MARK, is_utf16};
use carina_workspace::{Root, Stamp, as_path};
use memchr::{memchr, memchr_iter, memrchr};
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{Mode, SFlag, fstat, fstatat};

use crate::catalog::Job;
use crate::grams::{Filter, PADDING, ROWS};
use crate::matrix::{LANE_COLUMNS, Lane};
use crate::record::{Block, Record};

/// A larger file, or one with a longer line, is always searched.
const MAX_FILE_BYTES: u64 = 128 << 20;
const MAX_LINE_BYTES: usize = 4 << 20;
/// With its copy in lower case, it stays in the processor's cache.
const READ_BYTES: usize = 128 << 10;
/// Text that repeats itself would otherwise make blocks that are slow to search.
const MAX_BLOCK_BYTES: usize = 48 << 10;
/// A Bloom filter tells most for its size when half of its bits are set.
const FULL: usize = ROWS / 2;
/// A filter that is this close to full gets no more text.
const NEARLY: usize = 256;
/// Bounds what one thread holds before it is published.
const MAX_BATCH_LANES: usize = 256;

pub enum Finding {
    Unchanged,
    /// Its columns are counted from the start of the batch's lanes.
    Read(Record),
    /// It must always be searched.
    Opaque,
}

#[derive(Default)]
pub struct Batch {
    pub findings: Vec<(Job, Finding)>,
    pub lanes: Vec<Lane>,
    columns: u32,
}

pub struct Reader<'a> {
    root: &'a Root,
    text: Vec<u8>,
    lower: Vec<u8>,
    filter: Filter,
    batch: Batch,
}

/// How far a file has been cut.
#[derive(Default)]
struct Progress {
    blocks: Vec<Block>,
    /// The start of the block that is being filled, and the lines before it.
    open: (usize, usize),
    /// The same for what is to be added next.
    next: (usize, usize),
    bits_set: usize,
}

impl<'a> Reader<'a> {
    pub fn new(root: &'a Root) -> Self {
        let (text, filter) = (vec![0; READ_BYTES + PADDING], Filter::new());
        Self { root, text, lower: Vec::new(), filter, batch: Batch::default() }
    }

    /// Does as many of `jobs` as fit in a batch.
    pub fn read(&mut self, jobs: impl Iterator<Item = Job>) -> Batch {
        for job in jobs {
            let finding = self.examine(&job).unwrap_or_else(|_| {
                self.filter.clear();
                Finding::Opaque
            });
            self.batch.findings.push((job, finding));
            if self.batch.lanes.len() >= MAX_BATCH_LANES {
                break;
            }
        }
        std::mem::take(&mut self.batch)
    }

    fn examine(&mut self, job: &Job) -> io::Result<Finding> {
        let path = as_path(&job.path);
        if let Some(known) = job.known
            && known == Stamp::of(&fstatat(self.root, path, AtFlags::AT_SYMLINK_NOFOLLOW)?)
        {
            return Ok(Finding::Unchanged);
        }
        let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = File::from(self.root.open_at(path, flags, Mode::empty())?);
        let status = fstat(&file)?;
        let (stamp, kind) = (Stamp::of(&status), status.st_mode & SFlag::S_IFMT.bits());
        // A write through another name of the file may raise no event.
        if kind != SFlag::S_IFREG.bits() || status.st_nlink > 1 {
            return Ok(Finding::Opaque);
        }
        let (settled, mut file) = (stamp.is_settled(), file.take(stamp.size));
        let length = read_at_least(&mut file, &mut self.text[..READ_BYTES], READ_BYTES)?;
        let (head, binary) = (&self.text[..length], is_binary(&self.text[..length]));
        if is_utf16(head) || !binary && stamp.size > MAX_FILE_BYTES {
            return Ok(Finding::Opaque);
        }
        let blocks = if binary { Vec::new() } else { self.cut(file, length)? };
        Ok(Finding::Read(Record { stamp, settled, binary, blocks: blocks.into() }))
    }

    /// The buffer holds the file's first `length` bytes.
    fn cut(&mut self, mut file: io::Take<File>, mut length: usize) -> io::Result<Vec<Block>> {
        let mut start =
            if self.text[..length].starts_with(UTF8_MARK) { UTF8_MARK.len() } else { 0 };
        let mut progress = Progress { open: (start, 0), next: (start, 0), ..Progress::default() };
        while file.limit() > 0 {
            let end = memrchr(b'\n', &self.text[..length]).map_or(start, |newline| newline + 1);
            self.add_lines(start, end, &mut progress);
            self.text.copy_within(end..length, 0);
            (start, length) = (0, length - end);
            if length > MAX_LINE_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            self.text.resize(self.text.len().max(length + READ_BYTES + PADDING), 0);
            length += match read_at_least(&mut file, &mut self.text[length..][..READ_BYTES], 1)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                more => more,
            };
        }
        self.add_lines(start, length, &mut progress);
        if progress.open != progress.next {
            self.close_block(&mut progress);
        }
        Ok(progress.blocks)
    }

    fn add_lines(&mut self, mut start: usize, end: usize, progress: &mut Progress) {
        self.lower.clear();
        self.lower.extend(self.text[..end + PADDING].iter().map(u8::to_ascii_lowercase));
        while start < end {
            // A byte of source code sets about one new bit, and fewer as the block grows.
            let goal = end.min(start + FULL - progress.bits_set);
            let stop = memchr(b'\n', &self.text[goal..end]).map_or(end, |at| goal + at + 1);
            self.filter.add(&self.text[start..stop + PADDING], &self.lower[start..stop + PADDING]);
            progress.next.0 += stop - start;
            progress.next.1 += memchr_iter(b'\n', &self.text[start..stop]).count();
            (progress.bits_set, start) = (self.filter.bits_set(), stop);
            if progress.bits_set + NEARLY > FULL
                || progress.next.0 - progress.open.0 > MAX_BLOCK_BYTES
            {
                self.close_block(progress);
            }
        }
    }

    fn close_block(&mut self, progress: &mut Progress) {
        let Batch { lanes, columns, .. } = &mut self.batch;
        let (lane, place) = (*columns as usize / LANE_COLUMNS, *columns % LANE_COLUMNS as u32);
        lanes.resize_with(lane + 1, || Box::new([0; ROWS]));
        self.filter.drain_into(&mut lanes[lane], place);
        let (start, lines_before) = (progress.open.0 as u32, progress.open.1 as u32);
        progress.blocks.push(Block { column: *columns, start, lines_before });
        (progress.open, progress.bits_set) = (progress.next, 0);
        *columns += 1;
    }
}
