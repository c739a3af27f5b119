//! What is kept of a file that has been read.

use carina_workspace::Stamp;
use serde::{Deserialize, Serialize};

use crate::matrix::LANE_COLUMNS;

/// What was found in a file.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub stamp: Stamp,
    /// If not, only the watcher vouches for it, and the stamp does not.
    pub settled: bool,
    pub binary: bool,
    pub blocks: Box<[Block]>,
}

/// Whole lines, up to the start of the next block.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Block {
    pub column: u32,
    pub start: u32,
    pub lines_before: u32,
}

impl Block {
    pub fn lane(&self) -> usize {
        self.column as usize / LANE_COLUMNS
    }

    /// Its column among those of its lane.
    pub fn bit(&self) -> u8 {
        1 << (self.column as usize % LANE_COLUMNS)
    }

    pub fn move_to(&mut self, lane: usize) {
        self.column = (lane * LANE_COLUMNS + self.column as usize % LANE_COLUMNS) as u32;
    }
}
