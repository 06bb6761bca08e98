//! Keeps a container from the GPUs that it was not given: the devices controller on v1, a BPF filter on v2.
//!
//! Every other minor number is denied, known or not, so a card that discovery missed is closed too.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;

use super::dir::{Controller, Dir, Version};
use super::group::Cgroup;
use crate::error::FileError;
use crate::sys::{self, Instruction};

/// The highest minor number of a GPU. The next two are `nvidia-modeset` and `nvidiactl`, which all containers
/// share.
pub const GPU_MINOR_MAX: u32 = 253;

/// Denies `cgroup` every GPU but the `granted` ones. Does nothing if the cgroup cannot filter devices.
pub fn deny_other_gpus(cgroup: &Cgroup, major: u32, granted: &[u32]) -> Result<(), FileError> {
    let Some(dir) = cgroup.dir(Controller::Devices) else { return Ok(()) };
    let result = match dir.version {
        Version::V1 => write_rules(dir, major, granted),
        Version::V2 => File::open(&dir.path)
            .and_then(|opened| sys::attach_device_filter(opened.as_fd(), &filter(major, granted))),
    };
    result.map_err(|error| FileError::new("filter the devices of", &dir.path, error))
}

/// Tries a filter on an empty child of `cgroup`, to learn whether the launcher has the privilege.
pub(super) fn try_device_filter(cgroup: &Cgroup, major: u32) -> Result<(), FileError> {
    let dirs = cgroup.dir(Controller::Devices).cloned().into_iter().collect();
    let trial = Cgroup { dirs }.child(&format!("mohair.trial-{}", std::process::id()));
    let result = trial.create().and_then(|()| deny_other_gpus(&trial, major, &[]));
    trial.dirs.iter().for_each(|dir| drop(fs::remove_dir(&dir.path)));
    result
}

/// Writes the v1 rules. `mknod` stays allowed, since a new device node opens no more than the original does.
fn write_rules(dir: &Dir, major: u32, granted: &[u32]) -> io::Result<()> {
    let open = |name| OpenOptions::new().write(true).open(dir.path.join(name));
    let rule = |minor: &dyn std::fmt::Display| format!("c {major}:{minor} rw").into_bytes();
    // A rule can undo only a rule with the same spelling, so denying `*` and then allowing one minor does not
    // work.
    let mut deny = open("devices.deny")?;
    for minor in (0..=GPU_MINOR_MAX).filter(|minor| !granted.contains(minor)) {
        deny.write_all(&rule(&minor))?;
    }
    // If an ancestor lists the allowed devices, as inside Docker, a `*` in that list must be removed too.
    let allowed = dir.read("devices.list");
    if allowed.contains("c *:* r") {
        return Err(io::Error::other("a cgroup above allows every character device by one rule"));
    }
    if allowed.contains(&format!("c {major}:* ")) {
        deny.write_all(&rule(&"*"))?;
        let mut allow = open("devices.allow")?;
        for minor in granted.iter().copied().chain(GPU_MINOR_MAX + 1..=255) {
            allow.write_all(&rule(&minor))?;
        }
    }
    Ok(())
}

// The BPF opcodes that the filter uses. The comparisons jump forward if they hold.
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SET: u8 = 0xb7;
const IF_EQUAL: u8 = 0x15;
const IF_ABOVE: u8 = 0x25;
const IF_UNEQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

// The first word of `struct bpf_cgroup_dev_ctx` has the device type in its low half, and the access above it.
const CHARACTER_DEVICE: u32 = 2;
const TO_MKNOD: u32 = 1 << 16;

/// A program over `struct bpf_cgroup_dev_ctx` that answers 1 to allow an access, and 0 to deny it.
fn filter(major: u32, granted: &[u32]) -> Vec<Instruction> {
    const RESULT_REGISTER: u8 = 0;
    const CONTEXT_REGISTER: u8 = 1;
    const SCRATCH_REGISTER: u8 = 2;
    const TYPE_OFFSET: i16 = 0;
    const MAJOR_OFFSET: i16 = 4;
    const MINOR_OFFSET: i16 = 8;
    let load = |offset| Instruction::new(LOAD_WORD, SCRATCH_REGISTER, CONTEXT_REGISTER, offset, 0);
    let allow = |comparison, value| Instruction::new(comparison, SCRATCH_REGISTER, 0, 0, value);
    let exit_with =
        |result| [Instruction::new(SET, RESULT_REGISTER, 0, 0, result), Instruction::new(EXIT, 0, 0, 0, 0)];

    let mut program = vec![
        load(TYPE_OFFSET),
        allow(IF_EQUAL, TO_MKNOD | CHARACTER_DEVICE),
        Instruction::new(AND, SCRATCH_REGISTER, 0, 0, 0xffff),
        allow(IF_UNEQUAL, CHARACTER_DEVICE),
        load(MAJOR_OFFSET),
        allow(IF_UNEQUAL, major),
        load(MINOR_OFFSET),
        allow(IF_ABOVE, GPU_MINOR_MAX),
    ];
    let own = (0..=GPU_MINOR_MAX).filter(|minor| granted.contains(minor));
    program.extend(own.map(|minor| allow(IF_EQUAL, minor)));
    program.extend(exit_with(0));
    // Every comparison jumps over the denial, to the instructions that are appended next.
    for (distance, instruction) in (0..).zip(program.iter_mut().rev()) {
        if matches!(instruction.opcode, IF_EQUAL | IF_ABOVE | IF_UNEQUAL) {
            instruction.offset = distance;
        }
    }
    program.extend(exit_with(1));
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU_MAJOR: u32 = 195;
    const BLOCK_DEVICE: u32 = 1;
    const TO_READ: u32 = 2 << 16;
    const TO_WRITE: u32 = 4 << 16;

    /// Runs `program` as the kernel would, on the three words of a `struct bpf_cgroup_dev_ctx`.
    fn allows(program: &[Instruction], context: [u32; 3]) -> bool {
        let mut registers = [None; 3];
        let mut next = 0;
        loop {
            let Instruction { opcode, registers: operands, offset, immediate } = program[next];
            next += 1;
            let operands = if cfg!(target_endian = "little") { operands } else { operands.rotate_left(4) };
            let target = &mut registers[usize::from(operands & 0xf)];
            let offset = usize::try_from(offset).unwrap();
            match opcode {
                LOAD_WORD => {
                    assert_eq!(operands >> 4, 1, "the kernel passes the context in register 1");
                    *target = Some(context[offset / 4]);
                }
                AND => *target = Some(target.unwrap() & immediate),
                SET => *target = Some(immediate),
                IF_EQUAL if target.unwrap() == immediate => next += offset,
                IF_ABOVE if target.unwrap() > immediate => next += offset,
                IF_UNEQUAL if target.unwrap() != immediate => next += offset,
                IF_EQUAL | IF_ABOVE | IF_UNEQUAL => {}
                EXIT => return registers[0].unwrap() == 1,
                _ => panic!("unknown opcode {opcode:#x}"),
            }
        }
    }

    #[test]
    fn only_granted_gpus_and_the_shared_nodes_can_be_opened() {
        for granted in [&[][..], &[0], &[1, 7, GPU_MINOR_MAX]] {
            let program = filter(GPU_MAJOR, granted);
            for access in [TO_READ, TO_WRITE, TO_READ | TO_WRITE, TO_MKNOD | TO_READ] {
                let opens = |&minor: &u32| allows(&program, [access | CHARACTER_DEVICE, GPU_MAJOR, minor]);
                assert_eq!(Vec::from_iter((0..=255).filter(opens)), [granted, &[254, 255]].concat());
            }
        }
    }

    #[test]
    fn other_devices_and_mknod_are_allowed() {
        let program = filter(GPU_MAJOR, &[]);
        assert!(allows(&program, [TO_READ | CHARACTER_DEVICE, 1, 3]));
        assert!(allows(&program, [TO_READ | BLOCK_DEVICE, GPU_MAJOR, 0]));
        assert!(allows(&program, [TO_MKNOD | CHARACTER_DEVICE, GPU_MAJOR, 0]));
    }
}
