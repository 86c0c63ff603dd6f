#include "system/hardware/boot_parameters.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

/* clang-format off */
static const char *const tunings[] = {
    /* Memory */
    "hugepages", "hugepagesz", "default_hugepagesz", "hugetlb_*", "transparent_hugepage*", "thp_*",
    "numa", "numa_balancing", "numa_zonelist_order", "mem", "movable_node", "memhp_default_state",
    "init_on_alloc", "init_on_free", "crashkernel", "swiotlb", "zswap.*", "cma", "mem_encrypt",
    /* Processors */
    "isolcpus", "nohz", "nohz_full", "rcu_nocbs", "rcu_nocb_poll", "irqaffinity", "nosmt", "smt",
    "nosmp", "maxcpus", "nr_cpus", "idle", "intel_idle.*", "processor.*", "cpuidle.*", "cpufreq.*",
    "intel_pstate", "amd_pstate", "preempt", "skew_tick", "clocksource", "tsc", "nmi_watchdog",
    "nowatchdog", "nosoftlockup", "mce", "clearcpuid", "split_lock_detect", "threadirqs",
    /* Buses and drivers */
    "iommu", "iommu.*", "intel_iommu", "amd_iommu", "intremap", "pci", "pcie_*", "acpi", "noapic",
    "nox2apic", "nomodeset", "nomodule", "nvidia.*", "nvidia_drm.*", "nvidia_uvm.*",
    "nvidia_peermem.*", "nouveau.*", "amdgpu.*", "amdttm.*", "ttm.*", "mlx4_core.*", "mlx5_core.*",
    "ib_core.*", "hfi1.*", "nvme_core.*", "modprobe.blacklist", "module_blacklist",
    "rd.driver.blacklist", "ipv6.disable",
    /* Protection */
    "mitigations", "nopti", "pti", "nospectre_*", "spectre_*", "spec_*", "nospec_*", "l1tf", "mds",
    "tsx", "tsx_async_abort", "retbleed", "mmio_stale_data", "gather_data_sampling", "nokaslr",
    "selinux", "enforcing", "apparmor", "security", "lsm", "lockdown", "audit", "fips",
    "module.sig_enforce", "vsyscall", "roothash", "usrhash",
    /* Control groups */
    "cgroup_*", "cgroup.*", "swapaccount", "psi", "systemd.unified_cgroup_hierarchy",
};
/* clang-format on */

static const char *const switches[] = { "on", "off", "yes", "no", "true", "false", "Y", "N" };

static const char *const secrets[] = {
    "*passw*", "*passphrase*", "*pass",  "*pw",   "*pwd*",  "*secret*", "*token*",
    "*key*",   "*cred*",       "*auth*", "*psk*", "*cert*", "*cookie*",
};

static bool is_among(const char *text, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], text, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

bool lattice__boot_parameter_next(char **cursor, struct lattice__boot_parameter *parameter)
{
    static const char blanks[] = " \t\r\n";
    char *word = *cursor + strspn(*cursor, blanks), *from = word, *to = word;
    for (bool quoted = false; *from && (quoted || !strchr(blanks, *from)); from++) {
        if (*from == '"')
            quoted = !quoted;
        else
            *to++ = *from;
    }
    *cursor = *from ? from + 1 : from;
    *to = '\0';
    if (from == word || strcmp(word, "--") == 0)
        return false;

    char *end = word;
    for (; *end && *end != '='; end++) {
        if (*end == '-')
            *end = '_';
    }
    *parameter = (struct lattice__boot_parameter){ .name = word, .value = *end ? end + 1 : end };
    *end = '\0';
    return true;
}

bool lattice__boot_parameter_looks_secret(const struct lattice__boot_parameter *parameter)
{
    return is_among(parameter->name, secrets, ARRAY_LENGTH(secrets)) ||
           strstr(parameter->value, "://") ||
           (strchr(parameter->value, '=') &&
            is_among(parameter->value, secrets, ARRAY_LENGTH(secrets)));
}

bool lattice__boot_parameter_tunes(const struct lattice__boot_parameter *parameter)
{
    return is_among(parameter->name, tunings, ARRAY_LENGTH(tunings)) ||
           is_among(parameter->value, switches, ARRAY_LENGTH(switches));
}

int lattice__boot_parameter_find_image(const struct lattice__boot_parameter *parameter,
                                       const char **name)
{
    const char *host = strstr(parameter->value, "://");
    if (strcmp(parameter->name, "root") != 0 ||
        !lattice__text_starts_with(parameter->value, "live:") || !host)
        return 0;
    host += strlen("://");
    const char *end = host + strcspn(host, "?#;"), *login = strrchr(host, '@');
    const char *slash = memrchr(host, '/', (size_t)(end - host));
    /* What stands before an '@' may be part of a password. */
    if (!slash || (login && login > slash))
        return 0;
    *name = slash + 1;
    return (int)(end - *name);
}
