package container

import (
	"fmt"
	"io/fs"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DeviceAt returns the number of a device file.
func DeviceAt(path string) (Device, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return Device{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFCHR && kind != unix.S_IFBLK {
		return Device{}, fmt.Errorf("%s is not a device file", path)
	}
	return Device{Block: kind == unix.S_IFBLK, Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}, nil
}

func hideDevicesV1(dir string, hidden []Device) error {
	for _, d := range hidden {
		kind := 'c'
		if d.Block {
			kind = 'b'
		}
		if err := writeSmall(dir+"/devices.deny", fmt.Sprintf("%c %d:%d rwm", kind, d.Major, d.Minor)); err != nil {
			return err
		}
	}
	return nil
}

// Cgroup v2 asks a BPF program instead. It is too short to be worth a library, which every command would load.

// instruction is the kernel's struct bpf_insn, as little-endian hosts lay it out.
type instruction struct {
	code, registers uint8
	offset          int16
	value           int32
}

// deviceFilter returns 0 for the hidden devices, and 1 for others. Register 1 points to the access and type, the major and the minor.
func deviceFilter(hidden []Device) []instruction {
	const context, kind, major, minor = 1, 2, 3, 4
	load := func(register uint8, offset int16) instruction {
		return instruction{code: unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, registers: context<<4 | register, offset: offset}
	}
	skipUnless := func(register uint8, value uint32, count int16) instruction {
		return instruction{code: unix.BPF_JMP | unix.BPF_JNE | unix.BPF_K, registers: register, offset: count, value: int32(value)}
	}
	answer := func(value int32) instruction {
		return instruction{code: unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K, value: value}
	}
	exit := instruction{code: unix.BPF_JMP | unix.BPF_EXIT}

	program := []instruction{load(kind, 0), {code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, registers: kind, value: 0xffff}, load(major, 4), load(minor, 8)}
	for _, d := range hidden {
		wanted := uint32(unix.BPF_DEVCG_DEV_CHAR)
		if d.Block {
			wanted = unix.BPF_DEVCG_DEV_BLOCK
		}
		program = append(program, skipUnless(kind, wanted, 4), skipUnless(major, d.Major, 3), skipUnless(minor, d.Minor, 2), answer(0), exit)
	}
	return append(program, answer(1), exit)
}

func loadDeviceFilter(hidden []Device) (fd int, err error) {
	program, license := deviceFilter(hidden), []byte{0}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	address := func(pointer unsafe.Pointer) uint64 {
		pinner.Pin(pointer)
		return uint64(uintptr(pointer))
	}
	return bpf(unix.BPF_PROG_LOAD, &struct {
		kind, count      uint32
		program, license uint64
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), address(unsafe.Pointer(&program[0])), address(unsafe.Pointer(&license[0]))})
}

func bpf[T any](command uintptr, attributes *T) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
		switch errno {
		case 0:
			return int(result), nil
		case unix.EAGAIN, unix.EINTR: // a signal came while the program was checked
		default:
			return 0, errno
		}
	}
}

func canHideDevicesV2() bool {
	fd, err := loadDeviceFilter(nil)
	return err == nil && unix.Close(fd) == nil
}

func hideDevicesV2(cgroupFD int, hidden []Device) error {
	fd, err := loadDeviceFilter(hidden)
	if err == nil {
		defer unix.Close(fd)
		_, err = bpf(unix.BPF_PROG_ATTACH, &struct{ target, program, kind, flags uint32 }{
			uint32(cgroupFD), uint32(fd), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI,
		})
	}
	if err != nil {
		return fmt.Errorf("hide other containers' devices: %w", err)
	}
	return nil
}
