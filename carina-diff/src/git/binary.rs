//! The body of a `GIT binary patch`: zlib data in lines of base 85.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::{ZlibDecoder, ZlibEncoder};

use super::delta;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with the number of bytes that it holds: `A` is 1 and `z` is 52.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const VALUES: [Option<u8>; 256] = {
    let mut values = [None; 256];
    let mut value = 0;
    while value < DIGITS.len() {
        values[DIGITS[value] as usize] = Some(value as u8);
        value += 1;
    }
    values
};

/// Writes both directions, so that `git apply -R` works too.
pub fn write(out: &mut Vec<u8>, [old, new]: [&[u8]; 2]) {
    out.extend_from_slice(b"GIT binary patch\n");
    for (from, to) in [(old, new), (new, old)] {
        let delta = delta::encode(from, to);
        let (kind, data) =
            if delta.len() < to.len() / 10 * 9 { ("delta", &delta[..]) } else { ("literal", to) };
        let _infallible = writeln!(out, "{kind} {}", data.len());
        let mut packed = Vec::new();
        let _infallible = ZlibEncoder::new(data, Compression::new(3)).read_to_end(&mut packed);
        packed.chunks(LENGTHS.len()).for_each(|bytes| write_line(out, bytes));
        out.push(b'\n');
    }
}

fn write_line(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(LENGTHS[bytes.len() - 1]);
    for group in bytes.chunks(4) {
        let mut padded = [0; 4];
        padded[..group.len()].copy_from_slice(group);
        let value = u32::from_be_bytes(padded);
        out.extend([4, 3, 2, 1, 0].map(|place| DIGITS[(value / 85_u32.pow(place) % 85) as usize]));
    }
    out.push(b'\n');
}

/// The `size` bytes that `lines` (without their endings) hold, or `None` if they are damaged.
pub fn read<'a>(lines: impl Iterator<Item = &'a [u8]>, size: usize) -> Option<Vec<u8>> {
    let mut packed = Vec::new();
    for line in lines {
        let (letter, digits) = line.split_first()?;
        let length = LENGTHS.iter().position(|known| known == letter)? + 1;
        if digits.len() != length.div_ceil(4) * 5 {
            return None;
        }
        let end = packed.len() + length;
        for group in digits.chunks(5) {
            let value = group.iter().try_fold(0_u32, |value, &digit| {
                value.checked_mul(85)?.checked_add(VALUES[usize::from(digit)]?.into())
            })?;
            packed.extend(value.to_be_bytes());
        }
        packed.truncate(end);
    }
    let mut data = Vec::new();
    ZlibDecoder::new(&packed[..]).take(size as u64 + 1).read_to_end(&mut data).ok()?;
    (data.len() == size).then_some(data)
}
