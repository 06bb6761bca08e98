//! The entry point, the system calls and the memory functions that a C library would supply.

use core::arch::{asm, global_asm};

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "and rsp, -16", "call {}", sym crate::start);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start:", "mov x0, sp", "bl {}", sym crate::start);

/// A system call's number on x86-64, and on AArch64.
pub struct Call(usize, usize);

pub const CLONE: Call = Call(56, 220);
pub const CONNECT: Call = Call(42, 203);
pub const DUP3: Call = Call(292, 24);
pub const EXECVE: Call = Call(59, 221);
const EXIT_GROUP: Call = Call(231, 94);
pub const KILL: Call = Call(62, 129);
pub const PPOLL: Call = Call(271, 73);
pub const PRCTL: Call = Call(157, 167);
pub const READ: Call = Call(0, 63);
pub const RECVMSG: Call = Call(47, 212);
pub const SENDTO: Call = Call(44, 206);
pub const SETSID: Call = Call(112, 157);
pub const SIGNALFD: Call = Call(289, 74);
pub const SIGPROCMASK: Call = Call(14, 135);
pub const SOCKET: Call = Call(41, 198);
pub const WAIT4: Call = Call(61, 260);

pub const AF_UNIX: u16 = 1;
pub const CLOEXEC: usize = 0o2_000_000;
pub const CLONE_VFORK: usize = 0x4000;
pub const MSG_CMSG_CLOEXEC: usize = 0x4000_0000;
pub const MSG_NOSIGNAL: usize = 0x4000;
pub const POLLIN: i16 = 1;
pub const PR_SET_CHILD_SUBREAPER: usize = 36;
pub const SIG_SETMASK: usize = 2;
pub const SIGCHLD: u8 = 17;
pub const SIGKILL: u8 = 9;
pub const SOCK_STREAM: usize = 1;
pub const WNOHANG: usize = 1;

pub const ENOENT: u8 = 2;
pub const ENOEXEC: u8 = 8;
pub const EACCES: u8 = 13;
pub const ENOTDIR: u8 = 20;

/// Makes a system call, with zero for the arguments that are left out. The error is an errno.
///
/// # Safety
/// Each address among the arguments must be valid for what the call does with it.
pub unsafe fn call<const N: usize>(Call(x86_64, aarch64): Call, given: [usize; N]) -> Result<usize, u8> {
    let number = if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 };
    let [a, b, c, d, e, f] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
        );
    }
    usize::try_from(result).map_err(|_| result.unsigned_abs() as u8)
}

pub fn exit(code: u8) -> ! {
    loop {
        // SAFETY: the call takes no address.
        let _ = unsafe { call(EXIT_GROUP, [code.into()]) };
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(crate::FAILED)
}

// The compiler emits calls to these four functions. Volatile access keeps it from turning their own loops
// into such calls.

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: as in C, the caller passes valid memory.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(from.add(index).read()) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    // SAFETY: as in C, the caller passes valid memory.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(byte as u8) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(one: *const u8, other: *const u8, length: usize) -> i32 {
    // SAFETY: as in C, the caller passes valid memory.
    (0..length).any(|index| unsafe { one.add(index).read_volatile() != other.add(index).read() }).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const u8) -> usize {
    // SAFETY: as in C, the caller passes a string that ends in NUL.
    (0..).take_while(|&index| unsafe { text.add(index).read_volatile() } != 0).count()
}
