//! Makes several values of a fuzzer's one input, in a way that keeps seeds readable.

const DIVIDER: &[u8] = b"\n--\n";

/// The parts between lines of `--`. The last has the rest, and those that are missing are empty.
pub fn parts<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|index| {
        let end = memchr::memmem::find(input, DIVIDER).filter(|_| index + 1 < N);
        let Some(end) = end else { return std::mem::take(&mut input) };
        let part = &input[..end];
        input = &input[end + DIVIDER.len()..];
        part
    })
}

/// `text` in pieces of 1 to 16 bytes, by `sizes` in turn. With none, it comes whole.
pub fn chunks<'a>(mut text: &'a [u8], sizes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut sizes = sizes.iter().map(|size| usize::from(size % 16) + 1).cycle();
    std::iter::from_fn(move || {
        let size = sizes.next().unwrap_or(usize::MAX).min(text.len());
        text.split_off(..size).filter(|chunk| !chunk.is_empty())
    })
}

/// Each four bytes of `script` are one edit: its kind, two for its place, and a value.
pub fn edited(original: &[u8], script: &[u8]) -> Vec<u8> {
    let mut text = original.to_vec();
    for &[kind, high, low, value] in script.as_chunks().0.iter().take(8) {
        let at = usize::from(u16::from_be_bytes([high, low])) % (text.len() + 1);
        match kind {
            b'r' if at < text.len() => text[at] = value,
            b'x' if at < text.len() => text[at] ^= value,
            b'd' => drop(text.drain(at..text.len().min(at + usize::from(value)))),
            b't' => text.truncate(at),
            b'C' | b'D' | b'M' => text = with_line_edited(&text, kind, low.into(), value.into()),
            _ => text.insert(at, value),
        }
    }
    text
}

/// Copies, deletes or moves a line.
fn with_line_edited(text: &[u8], kind: u8, from: usize, to: usize) -> Vec<u8> {
    let mut lines: Vec<_> = text.split_inclusive(|byte| *byte == b'\n').collect();
    let Some(from) = from.checked_rem(lines.len()) else { return Vec::new() };
    let line = if kind == b'C' { lines[from] } else { lines.remove(from) };
    if kind != b'D' {
        lines.insert(to % (lines.len() + 1), line);
    }
    lines.concat()
}
