//! Keeping a long-lived process small.

use std::fs;

/// Unmaps this program's code, for a daemon to call once it has started.
///
/// Start-up reads files, checks settings and parses arguments, and the kernel maps the pages around each
/// one that it touches. Little of that runs again; what does comes back from the page cache.
pub fn shed_start_up_code() {
    let here = shed_start_up_code as *const () as usize;
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let Some(code) = maps.lines().filter_map(code_of_a_file).find(|range| range.contains(&here)) else {
        return;
    };
    // SAFETY: the range is a mapping of a file that cannot be written through, and a position-independent
    // program has no relocations in its code, so every page reads the same when it is mapped again.
    unsafe { libc::madvise(code.start as *mut libc::c_void, code.len(), libc::MADV_DONTNEED) };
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

/// The addresses in a line of `/proc/self/maps`, if they hold executable pages of a file.
fn code_of_a_file(line: &str) -> Option<std::ops::Range<usize>> {
    let [range, "r-xp", _offset, _device, inode] = line.split_whitespace().take(5).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (start, end) = range.split_once('-').filter(|_| inode != "0")?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_a_file_backs_is_shed() {
        assert_eq!(code_of_a_file("1000-3000 r-xp 00001000 fe:00 42 /bin/a b"), Some(0x1000..0x3000));
        assert_eq!(code_of_a_file("1000-3000 r--p 00001000 fe:00 42 /bin/a"), None);
        assert_eq!(code_of_a_file("1000-3000 r-xp 00000000 00:00 0"), None);
    }
}
