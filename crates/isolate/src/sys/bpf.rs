//! Loads and attaches the BPF programs that filter device access in a v2 cgroup.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::process::check;

const BPF_PROG_LOAD: libc::c_long = 5;
const BPF_PROG_ATTACH: libc::c_long = 8;
const BPF_PROG_GET_FD_BY_ID: libc::c_long = 13;
const BPF_PROG_QUERY: libc::c_long = 16;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
const BPF_F_ALLOW_MULTI: u32 = 2;
const BPF_F_QUERY_EFFECTIVE: u32 = 1;
/// The most programs that the kernel attaches to one cgroup.
const PROGRAMS_MAX: usize = 64;

/// The kernel's `struct bpf_insn`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Instruction {
    pub opcode: u8,
    pub registers: u8,
    pub offset: i16,
    pub immediate: u32,
}

impl Instruction {
    pub fn new(opcode: u8, target: u8, source: u8, offset: i16, immediate: u32) -> Self {
        let registers =
            if cfg!(target_endian = "little") { target | source << 4 } else { source | target << 4 };
        Self { opcode, registers, offset, immediate }
    }
}

/// Attaches `program` to `cgroup` for the rest of the cgroup's life. The filters of its ancestors still
/// apply.
pub fn attach_device_filter(cgroup: BorrowedFd<'_>, program: &[Instruction]) -> io::Result<()> {
    /// The start of the kernel's `union bpf_attr`. It takes the rest to be zero.
    #[repr(C)]
    struct Load([u32; 2], [u64; 2]);

    let addresses = [program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64];
    let mut load = Load([BPF_PROG_TYPE_CGROUP_DEVICE, program.len() as u32], addresses);
    // SAFETY: what `load` points to outlives the call, and the command returns a new descriptor.
    let loaded = without_memlock_limit(|| unsafe { bpf(BPF_PROG_LOAD, &mut load).map(|fd| own(fd)) })?;
    attach(cgroup, loaded.as_fd())
}

/// Attaches to the cgroup `to` every filter that applies in `from`, including those of its ancestors.
pub fn copy_device_filters(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    /// The start of `union bpf_attr`, with room for the fields that newer kernels write back.
    #[repr(C)]
    struct Query {
        target: [u32; 4],
        ids: u64,
        count: u32,
        rest: [u32; 9],
    }

    let mut ids = [0_u32; PROGRAMS_MAX];
    let mut query = Query {
        target: [from.as_raw_fd().cast_unsigned(), BPF_CGROUP_DEVICE, BPF_F_QUERY_EFFECTIVE, 0],
        ids: ids.as_mut_ptr() as u64,
        count: PROGRAMS_MAX as u32,
        rest: [0; 9],
    };
    // SAFETY: `ids` has room for `count` numbers.
    unsafe { bpf(BPF_PROG_QUERY, &mut query) }?;
    ids.into_iter().take(query.count as usize).try_for_each(|mut id| {
        // SAFETY: the call takes no pointer, and returns a new descriptor.
        attach(to, unsafe { own(bpf(BPF_PROG_GET_FD_BY_ID, &mut id)?) }.as_fd())
    })
}

fn attach(cgroup: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    let [cgroup, program] = [cgroup, program].map(|fd| fd.as_raw_fd().cast_unsigned());
    // SAFETY: the call takes no pointer.
    unsafe { bpf(BPF_PROG_ATTACH, &mut [cgroup, program, BPF_CGROUP_DEVICE, BPF_F_ALLOW_MULTI]) }.map(drop)
}

/// Before Linux 5.11, all of a user's BPF programs count against the loader's limit on locked memory, which
/// is often 64 KB. The limit is put back afterwards, because containers inherit it.
fn without_memlock_limit<T>(work: impl FnOnce() -> T) -> T {
    let old = getrlimit(Resource::Memlock);
    // Raising the hard limit needs CAP_SYS_RESOURCE, so the soft limit is the fallback.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None })
        .or_else(|_| setrlimit(Resource::Memlock, Rlimit { current: old.maximum, ..old }));
    let result = work();
    let _ = setrlimit(Resource::Memlock, old);
    result
}

/// # Safety
/// Every address in `attributes` must be valid for what `command` does with it.
unsafe fn bpf<T>(command: libc::c_long, attributes: &mut T) -> io::Result<u32> {
    // SAFETY: `attributes` has the size given, and the caller answers for its contents.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) })
}

/// # Safety
/// Nothing else may own `fd`.
unsafe fn own(fd: u32) -> OwnedFd {
    // SAFETY: the caller guarantees that nothing else owns `fd`.
    unsafe { OwnedFd::from_raw_fd(fd.cast_signed()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_locked_memory_is_lifted_only_for_the_load() {
        let low = Rlimit { current: Some(4096), ..getrlimit(Resource::Memlock) };
        setrlimit(Resource::Memlock, low).unwrap();
        let during = without_memlock_limit(|| getrlimit(Resource::Memlock));
        assert!(during.current.is_none() || during.current == low.maximum, "{during:?}");
        assert_eq!(getrlimit(Resource::Memlock), low);
    }
}
