#include "system/hardware/machine.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/error.h"
#include "system/os/file.h"

lattice_status lattice__machine_read(struct lattice__machine *machine, lattice_error *error)
{
    cpu_set_t cpus[8]; /* Linux supports at most 8,192. */
    struct sysinfo memory;
    struct utsname host;
    if (sched_getaffinity(0, sizeof(cpus), cpus) != 0 || sysinfo(&memory) != 0 || uname(&host) != 0)
        return lattice__fail_errno(error, errno, "", "cannot describe this machine");
    machine->cpus = (uint64_t)CPU_COUNT_S(sizeof(cpus), cpus);
    machine->memory_bytes = (uint64_t)memory.totalram * memory.mem_unit;
    snprintf(machine->name, sizeof(machine->name), "%.*s", (int)strcspn(host.nodename, "."),
             host.nodename);

    OWNED(lattice__buffer_clear) struct lattice__buffer boot_id = { 0 };
    TRY(lattice__file_read("/proc/sys/kernel/random/boot_id", 64, &boot_id, error));
    snprintf(machine->boot_id, sizeof(machine->boot_id), "%.36s", boot_id.data);
    return LATTICE_OK;
}
