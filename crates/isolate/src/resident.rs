//! Keeping a long-lived process small.

use std::fs;
use std::ops::Range;

/// Unmaps this program's code and constants, for a daemon to call once it has started.
///
/// Start-up reads files, checks settings and parses arguments, and the kernel maps the pages around each
/// one that it touches. Little of that runs again; what does comes back from the page cache.
pub fn shed_start_up_code() {
    let here = shed_start_up_code as *const () as usize;
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for part in unchanging_parts(&maps, here) {
        // SAFETY: the range is a mapping of a file that was never written through, since a position-independent
        // program has no relocations there. So every page reads the same when it is mapped again.
        unsafe { libc::madvise(part.start as *mut libc::c_void, part.len(), libc::MADV_DONTNEED) };
    }
}

/// For a daemon whose threads seldom allocate at once, to call before it starts any.
///
/// The C library would give each thread a heap, and keep large blocks once it has seen one freed.
pub fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: they take no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// By `/proc/self/maps`, the code and the first mapping of the file whose code is at `address`.
/// Its later read-only mappings hold what the loader has relocated.
fn unchanging_parts(maps: &str, address: usize) -> Vec<Range<usize>> {
    let mappings: Vec<_> = maps.lines().filter_map(unchanging_part).collect();
    let Some((_, own)) = mappings.iter().find(|(range, _)| range.contains(&address)) else {
        return Vec::new();
    };
    mappings.iter().filter(|(_, file)| file == own).map(|(range, _)| range.clone()).collect()
}

/// With the device and the inode of its file.
fn unchanging_part(line: &str) -> Option<(Range<usize>, [&str; 2])> {
    let words: Vec<_> = line.split_whitespace().take(5).collect();
    let ([range, "r-xp", _, device, inode] | [range, "r--p", "00000000", device, inode]) = words[..] else {
        return None;
    };
    let (start, end) = range.split_once('-').filter(|_| inode != "0")?;
    Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, [device, inode]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_our_own_file_backs_unchanged_is_shed() {
        let maps = "1000-2000 r--p 00000000 fe:00 42 /bin/a b\n\
                    2000-3000 r-xp 00001000 fe:00 42 /bin/a b\n\
                    3000-4000 r--p 00002000 fe:00 42 /bin/a b\n\
                    4000-5000 r-xp 00001000 fe:00 43 /lib/c\n\
                    5000-6000 r-xp 00000000 00:00 0";
        assert_eq!(unchanging_parts(maps, 0x2800), [0x1000..0x2000, 0x2000..0x3000]);
        assert_eq!(unchanging_parts(maps, 0x5800), []);
    }
}
