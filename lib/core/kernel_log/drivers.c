/* The messages of Linux's own drivers: mlx5, amdgpu and PCIe's error reporting. */
#include "core/kernel_log/note.h"

/* The phrases of a message, in order. */
static const struct nic_pattern {
    const char *code, *event_code, *phrases[2];
    bool is_fatal;
} nic_patterns[] = {
    { "netdev_watchdog", NULL, { "NETDEV WATCHDOG", "timed out" } },
    { "mlx5_napi_soft_lockup", NULL, { NULL }, true },
    { "cmd_exec_timeout", NULL, { "timeout. Will cause a leak of a command resource" }, true },
    { "health_poll_failed", NULL, { "device's health compromised", "reached miss count" }, true },
    { "unrecoverable", "unrecoverable_err", { "unrecoverable hardware error" }, true },
    { "tx_timeout", "mlx5_tx_timeout_detected", { "TX timeout detected" } },
    { "rx_timeout", "mlx5_rx_timeout_detected", { "RX timeout on channel" } },
    { "insufficient_power", "pci_power_insufficient", { "Detected insufficient power on the" } },
    { "module_high_temperature",
      "port_module_high_temp",
      { "Port module event", "High Temperature" } },
    { "module_unplugged", NULL, { "Port module event", "Cable unplugged" } },
    { "access_reg_failed", NULL, { "ACCESS_REG", "failed" } },
};
enum {
    NIC_WATCHDOG,
    NIC_LOCKUP
};

/* How a message starts, and what follows. A job can hang a ring, and the driver then resets the GPU
 * by itself, so neither is fatal unless that fails. */
static const struct amdgpu_pattern {
    const char *code, *start, *later;
    uint32_t action;
} amdgpu_patterns[] = {
    { "ras_uncorrectable", "uncorrectable hardware error", NULL, LATTICE_ACTION_RESTART_BM },
    { "ras_correctable", "correctable hardware error" },
    { "bad_page_limit", "Saved bad pages ", "reaches threshold", LATTICE_ACTION_CONTACT_SUPPORT },
    { "reset", "GPU reset begin" },
    { "reset_failed", "GPU reset(", ") failed", LATTICE_ACTION_RESTART_BM },
    { "reset_failed", "GPU Recovery Failed", NULL, LATTICE_ACTION_RESTART_BM },
    { "reset_failed", "ASIC reset failed", NULL, LATTICE_ACTION_RESTART_BM },
    { "init_failed", "Fatal error during GPU init", NULL, LATTICE_ACTION_RESTART_BM },
    { "lost_from_bus", "device lost from bus", NULL, LATTICE_ACTION_RESTART_BM },
    { "ring_timeout", "ring ", " timeout, " },
};

bool lattice__kernel_named_code(size_t index, uint32_t *kind, const char **code, const char **alias)
{
    static const char *const outcomes[] = { "succeeded", "failed" };
    *alias = NULL;
    if (index < ARRAY_LENGTH(nic_patterns)) {
        *kind =
            nic_patterns[index].is_fatal ? LATTICE_KERNEL_NIC_FATAL : LATTICE_KERNEL_NIC_NONFATAL;
        *code = nic_patterns[index].code;
        *alias = nic_patterns[index].event_code;
        return true;
    }
    index -= ARRAY_LENGTH(nic_patterns);
    if (index < ARRAY_LENGTH(amdgpu_patterns)) {
        *kind = LATTICE_KERNEL_AMDGPU;
        *code = amdgpu_patterns[index].code;
        return true;
    }
    index -= ARRAY_LENGTH(amdgpu_patterns);
    if (index >= ARRAY_LENGTH(outcomes))
        return false;
    *kind = LATTICE_KERNEL_GPU_RESET;
    *code = outcomes[index];
    return true;
}

struct span lattice__kernel_take_pci(struct span *text)
{
    struct span rest = *text, none = { text->at, text->at };
    size_t domain_size = span_size(take_while(&rest, is_hex));
    if (domain_size < 4 || domain_size > 8)
        return none;
    for (int part = 0; part < 2; part++) {
        if (!take(&rest, ":") || span_size(take_while(&rest, is_hex)) != 2)
            return none;
    }
    if (span_size(rest) >= 2 && rest.at[0] == '.' && is_digit(rest.at[1]))
        rest.at += 2;
    text->at = rest.at;
    return (struct span){ none.at, rest.at };
}

static void note_nic(struct note *note, const struct nic_pattern *pattern, enum note_type type)
{
    note->type = type;
    note->kind = pattern->is_fatal ? LATTICE_KERNEL_NIC_FATAL : LATTICE_KERNEL_NIC_NONFATAL;
    note->action = pattern->is_fatal ? LATTICE_ACTION_REPLACE_VM : LATTICE_ACTION_NONE;
    note->code = span_of(pattern->code);
    note->event_code = pattern->event_code;
}

static void read_mlx5(struct span text, struct note *note)
{
    for (size_t i = 0; i < ARRAY_LENGTH(nic_patterns); i++) {
        const char *const *phrases = nic_patterns[i].phrases;
        struct span rest = text;
        if (phrases[0] && skip_past(&rest, phrases[0]) &&
            (!phrases[1] || contains(rest, phrases[1]))) {
            note_nic(note, &nic_patterns[i], NOTE_FINDING);
            return;
        }
    }
}

/* Passes what the driver puts before its words, and gives the count of errors if that is there. */
static uint64_t skip_amdgpu_preamble(struct span *text)
{
    uint64_t number, count = 1;
    for (const char *before = NULL; before != text->at;) {
        before = text->at;
        if (starts(*text, "[drm"))
            skip_past(text, "] ");
        take(text, "amdgpu: ");
        take(text, "*ERROR* ");
        if (take(text, "{") || take(text, "socket: ") || take(text, "die: ")) {
            take_number(text, &number);
            (void)(take(text, "}") || take(text, ","));
        } else if (take_number(text, &count)) {
            take(text, " new");
        }
        take_while(text, is_blank);
    }
    return count;
}

static void read_amdgpu(struct span text, struct note *note)
{
    /* Totals are printed again with each later error, of whatever kind. */
    if (skip_amdgpu_preamble(&text) == 0 || contains(text, "errors detected in total"))
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(amdgpu_patterns); i++) {
        const struct amdgpu_pattern *pattern = &amdgpu_patterns[i];
        if (starts(text, pattern->start) && (!pattern->later || contains(text, pattern->later))) {
            note->type = NOTE_FINDING;
            note->kind = LATTICE_KERNEL_AMDGPU;
            note->code = span_of(pattern->code);
            note->action = pattern->action;
            return;
        }
    }
}

/* "AER: Multiple Corrected error received: ADDRESS" from a port, and then "PCIe Bus Error:
 * severity=Corrected" from that device. Newer kernels say Correctable. */
static bool read_aer(struct span text, struct note *note)
{
    bool is_aer = take(&text, "AER: ");
    if (!take(&text, "PCIe Bus Error: severity=") && !is_aer)
        return false;
    take(&text, "Multiple ");
    if (take(&text, "Corrected") || take(&text, "Correctable")) {
        note->kind = LATTICE_KERNEL_AER_CORRECTED;
    } else if (!take(&text, "Uncorrected (") && !take(&text, "Uncorrectable (")) {
        return true;
    } else if (take(&text, "Fatal)")) {
        note->kind = LATTICE_KERNEL_AER_FATAL;
        note->action = LATTICE_ACTION_RESTART_BM;
    } else {
        take(&text, "Non-Fatal)");
        note->kind = LATTICE_KERNEL_AER_NONFATAL;
    }
    note->type = NOTE_FINDING;
    note->event_code = lattice_kernel_kind_name(note->kind);
    if (take(&text, " error received: ") || take(&text, " error message received from ")) {
        struct span sender = lattice__kernel_take_pci(&text);
        if (span_size(sender))
            note->pci = sender;
    }
    return true;
}

/* "DRIVER ADDRESS: ...", or "DRIVER ADDRESS INTERFACE: ..." */
static bool read_about_device(struct span text, struct note *note)
{
    struct span driver = take_while(&text, is_name_part), interface = { 0 };
    if (span_size(driver) == 0 || !take(&text, " "))
        return false;
    struct span pci = lattice__kernel_take_pci(&text);
    if (span_size(pci) == 0)
        return false;
    if (take(&text, " "))
        interface = take_while(&text, is_name_part);
    if (starts(text, " (unnamed net_device)") || starts(text, "(unnamed net_device)"))
        skip_past(&text, "ed)");
    if (!take(&text, ": "))
        return false;
    note->pci = pci;
    note->interface = interface;
    if (read_aer(text, note))
        return true;
    if (equals(driver, "mlx5_core"))
        read_mlx5(text, note);
    else if (equals(driver, "amdgpu"))
        read_amdgpu(text, note);
    return true;
}

/* Before Linux 6.8: "NETDEV WATCHDOG: eth0 (mlx5_core): transmit queue 0 timed out" */
static void read_old_watchdog(struct span text, struct note *note)
{
    note->interface = take_while(&text, is_name_part);
    if (starts(text, " (mlx5_core): transmit queue "))
        note_nic(note, &nic_patterns[NIC_WATCHDOG], NOTE_FINDING);
}

bool lattice__kernel_read_driver(struct span text, struct note *note)
{
    struct span rest = text;
    if (take(&rest, "NETDEV WATCHDOG: "))
        read_old_watchdog(rest, note);
    else if (starts(text, "[drm:amdgpu_job_timedout") || starts(text, "amdgpu: GPU reset"))
        read_amdgpu(text, note);
    else if (starts(text, "watchdog: BUG: soft lockup - CPU#") ||
             starts(text, "NMI watchdog: BUG: soft lockup - CPU#") ||
             starts(text, "BUG: soft lockup - CPU#"))
        note->type = NOTE_LOCKUP;
    /* The kernel puts "? " before a frame that it only guesses, which therefore is no match. */
    else if (take(&rest, "RIP: 0010:") || take(&rest, "pc : ") || starts(rest, "mlx5e_")) {
        if (starts(rest, "mlx5e_poll_ico_cq+0x") || starts(rest, "mlx5e_napi_poll+0x"))
            note_nic(note, &nic_patterns[NIC_LOCKUP], NOTE_NIC_FRAME);
    } else if (!starts(text, "? mlx5e_") && !read_about_device(text, note))
        return false;
    note->text = text;
    return true;
}
