//! Git's delta format (gitformat-pack): two sizes, then instructions that copy or insert.

use std::collections::HashMap;
use std::ops::Range;

use crate::lines::common_bytes;

/// The shortest run that is worth a copy instruction.
const BLOCK: usize = 16;
const MAX_INSERT: usize = 0x7f;
/// Also what a copy without size bytes means.
const MAX_COPY: usize = 0x10000;

/// Instructions that make `target` from `base`.
pub fn encode(base: &[u8], target: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for mut size in [base.len(), target.len()] {
        while size >= 0x80 {
            out.push(size as u8 | 0x80);
            size >>= 7;
        }
        out.push(size as u8);
    }
    let (head, tail) = common_bytes(base, target);
    copy(&mut out, 0..head);
    let middle = &target[head..target.len() - tail];
    let blocks = base[head..base.len() - tail].chunks_exact(BLOCK).enumerate().rev();
    let offsets: HashMap<_, _> = blocks.map(|(n, block)| (block, head + n * BLOCK)).collect();
    let (mut written, mut at) = (0, 0);
    while let Some(block) = middle.get(at..at + BLOCK) {
        let Some(&offset) = offsets.get(block) else {
            at += 1;
            continue;
        };
        let same = |(a, b): &(&u8, &u8)| a == b;
        let ahead = base[offset..].iter().zip(&middle[at..]).take_while(same).count();
        let behind = base[..offset].iter().rev().zip(middle[written..at].iter().rev());
        let behind = behind.take_while(same).count();
        insert(&mut out, &middle[written..at - behind]);
        copy(&mut out, offset - behind..offset + ahead);
        at += ahead;
        written = at;
    }
    insert(&mut out, &middle[written..]);
    copy(&mut out, base.len() - tail..base.len());
    out
}

fn insert(out: &mut Vec<u8>, bytes: &[u8]) {
    for run in bytes.chunks(MAX_INSERT) {
        out.push(run.len() as u8);
        out.extend_from_slice(run);
    }
}

fn copy(out: &mut Vec<u8>, range: Range<usize>) {
    for offset in range.clone().step_by(MAX_COPY) {
        let size = (range.end - offset).min(MAX_COPY) % MAX_COPY;
        let opcode = out.len();
        out.push(0x80);
        let operands = (offset as u64 | (size as u64) << 32).to_le_bytes();
        for (bit, &byte) in operands.iter().enumerate().filter(|(_, byte)| **byte != 0) {
            out[opcode] |= 1 << bit;
            out.push(byte);
        }
    }
}

/// The target of `delta`, unless that is damaged, is for another base or makes over `limit` bytes.
pub fn apply(base: &[u8], mut delta: &[u8], limit: usize) -> Option<Vec<u8>> {
    let (base_size, size) = (read_size(&mut delta)?, read_size(&mut delta)?);
    if base_size != base.len() || size > limit {
        return None;
    }
    let mut target = Vec::new();
    while let Some(&opcode) = delta.split_off_first() {
        let run = match opcode {
            0 => return None,
            1..0x80 => delta.split_off(..usize::from(opcode))?,
            _ => {
                let mut operands = 0_u64;
                for bit in (0..7).filter(|bit| opcode & 1 << bit != 0) {
                    operands |= u64::from(*delta.split_off_first()?) << (8 * bit);
                }
                let (offset, length) = (operands as u32 as usize, (operands >> 32) as usize);
                base.get(offset..)?.get(..if length == 0 { MAX_COPY } else { length })?
            }
        };
        if target.len() + run.len() > size {
            return None;
        }
        target.extend_from_slice(run);
    }
    (target.len() == size).then_some(target)
}

fn read_size(delta: &mut &[u8]) -> Option<usize> {
    let mut size = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = delta.split_off_first()?;
        size |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(size);
        }
    }
    None
}
