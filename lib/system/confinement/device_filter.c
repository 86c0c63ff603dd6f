#include "system/confinement/device_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/error.h"
#include "system/os/file.h"

enum {
    VERDICT = BPF_REG_0,
    REQUEST = BPF_REG_1,
    TYPE = BPF_REG_2,
    MAJOR = BPF_REG_3,
    MINOR = BPF_REG_4,
};

static void add(struct lattice__buffer *program, struct bpf_insn instruction)
{
    lattice__buffer_append(program, &instruction, sizeof(instruction));
}

static void load(struct lattice__buffer *program, uint8_t into, size_t offset)
{
    add(program, (struct bpf_insn){ BPF_LDX | BPF_MEM | BPF_W, into, REQUEST, (int16_t)offset });
}

static void skip_if(struct lattice__buffer *program, uint8_t what, uint8_t comparison,
                    uint32_t value, int16_t count)
{
    add(program, (struct bpf_insn){ BPF_JMP | comparison | BPF_K, what, 0, count, (int32_t)value });
}

/* Two instructions. */
static void answer(struct lattice__buffer *program, bool allows)
{
    add(program, (struct bpf_insn){ BPF_ALU64 | BPF_MOV | BPF_K, VERDICT, .imm = allows });
    add(program, (struct bpf_insn){ BPF_JMP | BPF_EXIT });
}

static void write_program(struct lattice__buffer *program, const uint64_t *devices, size_t count)
{
    load(program, TYPE, offsetof(struct bpf_cgroup_dev_ctx, access_type));
    /* The upper half is the kind of access. */
    add(program, (struct bpf_insn){ BPF_ALU64 | BPF_AND | BPF_K, TYPE, .imm = 0xffff });
    skip_if(program, TYPE, BPF_JEQ, BPF_DEVCG_DEV_CHAR, 2);
    answer(program, true);
    for (size_t i = 0; i < count; i++) {
        /* Loaded anew, or the verifier would follow all that each comparison tells of them. */
        load(program, MAJOR, offsetof(struct bpf_cgroup_dev_ctx, major));
        load(program, MINOR, offsetof(struct bpf_cgroup_dev_ctx, minor));
        skip_if(program, MAJOR, BPF_JNE, major(devices[i]), 3);
        skip_if(program, MINOR, BPF_JNE, minor(devices[i]), 2);
        answer(program, false);
    }
    answer(program, true);
}

lattice_status lattice__device_filter_attach(const char *cgroup, const uint64_t *devices,
                                             size_t count, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer program = { 0 };
    write_program(&program, devices, count);
    if (program.failed)
        return lattice__fail_nomem(error);
    union bpf_attr request;
    memset(&request, 0, sizeof(request));
    request.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    request.insns = (uintptr_t)program.data;
    request.insn_cnt = (uint32_t)(program.size / sizeof(struct bpf_insn));
    request.license = (uintptr_t) "";
    OWNED(close) int filter = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof(request));
    if (filter < 0)
        return lattice__fail_errno(error, errno, "", "cannot load a device filter");

    OWNED(close) int target = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    memset(&request, 0, sizeof(request));
    request.target_fd = (uint32_t)target;
    request.attach_bpf_fd = (uint32_t)filter;
    request.attach_type = BPF_CGROUP_DEVICE;
    request.attach_flags = BPF_F_ALLOW_MULTI;
    if (target < 0 || syscall(SYS_bpf, BPF_PROG_ATTACH, &request, sizeof(request)) != 0)
        return lattice__fail_errno(error, errno, "", "cannot attach a device filter to %s", cgroup);
    return LATTICE_OK;
}
