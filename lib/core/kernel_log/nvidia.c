/* The messages of NVIDIA's drivers for GPUs and NVSwitches. */
#include "core/kernel_log/note.h"

/* The immediate actions of NVIDIA's Xid catalogue. NONE is both its "ignore" and its "restart the
 * application". For a number that is not here, it says to ask the vendor. */
static const struct {
    uint8_t first, last, action;
} xid_actions[] = {
    { 8, 8 },
    { 11, 11 },
    { 13, 14 },
    { 25, 25 },
    { 31, 32 },
    { 37, 41 },
    { 43, 45 },
    { 46, 46, LATTICE_ACTION_COMPONENT_RESET },
    { 48, 48, LATTICE_ACTION_COMPONENT_RESET },
    { 60, 60 },
    { 62, 62, LATTICE_ACTION_COMPONENT_RESET },
    { 63, 63 },
    { 64, 64, LATTICE_ACTION_COMPONENT_RESET },
    { 66, 72 },
    { 75, 77 },
    { 79, 79, LATTICE_ACTION_RESTART_BM },
    { 80, 80 },
    { 82, 86 },
    { 88, 89 },
    { 92, 94 },
    { 95, 95, LATTICE_ACTION_COMPONENT_RESET },
    { 96, 108 },
    { 109, 110, LATTICE_ACTION_COMPONENT_RESET },
    { 119, 120, LATTICE_ACTION_COMPONENT_RESET },
    { 121, 121 },
    { 126, 135 },
    { 136, 136, LATTICE_ACTION_COMPONENT_RESET },
    { 137, 137 },
    { 139, 139 },
    { 140, 140, LATTICE_ACTION_COMPONENT_RESET },
    { 141, 141 },
    { 143, 143, LATTICE_ACTION_COMPONENT_RESET },
    { 147, 148 },
    { 150, 150, LATTICE_ACTION_COMPONENT_RESET },
    { 151, 151, LATTICE_ACTION_RESTART_VM },
    { 152, 153 },
    { 155, 156, LATTICE_ACTION_COMPONENT_RESET },
    { 157, 157 },
    /* 159 needs it only if unified memory is in use, as it is wherever CUDA runs. */
    { 158, 159, LATTICE_ACTION_COMPONENT_RESET },
    { 160, 162 },
    /* Details of an Xid 48, which must not ask for more than it does. */
    { 171, 172, LATTICE_ACTION_COMPONENT_RESET },
};

static uint32_t catalogued_action(uint64_t xid)
{
    for (size_t i = 0; i < ARRAY_LENGTH(xid_actions) && xid_actions[i].first <= xid; i++) {
        if (xid <= xid_actions[i].last)
            return xid_actions[i].action;
    }
    return LATTICE_ACTION_CONTACT_SUPPORT;
}

/* "... on (GPC 1, TPC 3, SM 0): ..." */
static void read_graphics_unit(struct span text, struct note *note)
{
    if (!skip_past_last(&text, "(GPC "))
        return;
    struct span gpc = take_while(&text, is_digit);
    if (!take(&text, ", TPC "))
        return;
    struct span tpc = take_while(&text, is_digit);
    if (take(&text, ", SM "))
        note->sm = take_while(&text, is_digit);
    else if (!take(&text, "):"))
        return;
    note->gpc = gpc;
    note->tpc = tpc;
}

/* "... detected on link 14(0x0, 0x0, 0x10000, ...)" */
static void read_link_registers(struct span text, struct note *note)
{
    if (!skip_past_last(&text, "detected on link "))
        return;
    note->link = take_while(&text, is_digit);
    take_while(&text, is_blank);
    while (note->register_count < XID_REGISTERS && (take(&text, "(") || take(&text, ", ")) &&
           take_hex(&text, &note->registers[note->register_count]))
        note->register_count++;
}

/* For two of the causes that bits 20 to 25 give, the catalogue asks for no reset. */
static bool is_benign_link_down(struct span unit, struct span text)
{
    uint32_t interrupt;
    if (!starts(unit, "NETIR_LINK") || !skip_past(&text, "(") || !take_hex(&text, &interrupt))
        return false;
    uint32_t cause = interrupt >> 20 & 0x3f;
    return cause == 0x26 || cause == 0x28;
}

/* "RLW_SRC_TRACK Nonfatal XC1 i0 Link 12 (0x040988e2 ...". The driver has decoded the registers
 * into that word, and adds an Xid 154 if a Nonfatal error turns out to need a reset. */
static void read_nvlink5(struct span text, struct note *note)
{
    struct span before = { text.at, text.at }, after = text;
    bool has_verdict = false, is_fatal = false;
    while (text.at < text.end) {
        struct span word = take_while(&text, is_name_part);
        if (span_size(word) == 0) {
            text.at++;
            continue;
        }
        if (equals(word, "Fatal") || equals(word, "Nonfatal") || equals(word, "Non-fatal")) {
            has_verdict = true;
            is_fatal = *word.at == 'F';
            note->unit = before;
            after = text;
        }
        before = word;
    }
    if (!has_verdict)
        return;
    if (skip_past(&after, " Link "))
        note->link = take_while(&after, is_digit);
    if (note->action == LATTICE_ACTION_CONTACT_SUPPORT)
        note->action = is_fatal && !is_benign_link_down(note->unit, after)
                           ? LATTICE_ACTION_COMPONENT_RESET
                           : LATTICE_ACTION_NONE;
}

/* "GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)" */
static uint32_t announced_action(struct span text)
{
    if (!skip_past_last(&text, "("))
        return LATTICE_ACTION_CONTACT_SUPPORT;
    if (starts(text, "None)"))
        return LATTICE_ACTION_NONE;
    if (starts(text, "GPU Reset Required") || starts(text, "Drain and Reset"))
        return LATTICE_ACTION_COMPONENT_RESET;
    if (starts(text, "Node Reboot Required") || starts(text, "OS Reboot"))
        return LATTICE_ACTION_RESTART_BM;
    return LATTICE_ACTION_CONTACT_SUPPORT;
}

static bool is_instance_part(char c)
{
    return is_name_part(c) || c == ' ' || c == ':';
}

/* "PCI:0000:01:00 GPU-I:05): 94", after the bracket. */
static bool take_address_and_code(struct span *text, struct note *note)
{
    take(text, "PCI:");
    note->pci = lattice__kernel_take_pci(text);
    take_while(text, is_instance_part);
    if (span_size(note->pci) == 0 || !take(text, "):"))
        return false;
    take_while(text, is_blank);
    note->code.at = text->at;
    if (!take_number(text, &note->xid))
        return false;
    note->code.end = text->at;
    note->type = NOTE_FINDING;
    return true;
}

static void read_xid(struct span text, struct note *note)
{
    if (!take_address_and_code(&text, note))
        return;
    note->kind = LATTICE_KERNEL_XID;
    note->action = catalogued_action(note->xid);
    bool is_nvlink5 = note->xid >= 144 && note->xid <= 150;
    if (note->xid == 13)
        read_graphics_unit(text, note);
    else if (note->xid == 74)
        read_link_registers(text, note);
    else if (note->xid == 154)
        note->action = announced_action(text);
    else if (is_nvlink5)
        read_nvlink5(text, note);
    note->may_go_on = (is_nvlink5 || note->xid == 154) && skip_past(&text, " name=") &&
                      span_size(text) <= LONGEST_PROCESS_NAME;
}

/* "0: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up" */
static void read_sxid(struct span text, struct note *note)
{
    note->nvswitch = take_while(&text, is_digit);
    take(&text, ": ");
    if (!take(&text, "SXid (") || !take_address_and_code(&text, note))
        return;
    note->kind = LATTICE_KERNEL_SXID;
    take(&text, ", ");
    note->is_detail = starts(text, "Severity ") || starts(text, "Data {");
    if (take(&text, "Fatal"))
        note->action = LATTICE_ACTION_CONTACT_SUPPORT;
    if (skip_past(&text, ", Link "))
        note->link = take_while(&text, is_digit);
}

static bool is_uuid_part(char c)
{
    return is_hex(c) || c == '-';
}

static struct span take_uuid(struct span *text)
{
    const char *start = text->at;
    if (take(text, "GPU-"))
        take_while(text, is_uuid_part);
    return (struct span){ start, text->at };
}

static void note_fall(struct note *note, enum note_type type)
{
    note->type = type;
    note->kind = LATTICE_KERNEL_GPU_FALLEN_OFF_BUS;
    note->action = LATTICE_ACTION_RESTART_BM;
    note->event_code = "GPU_FALLEN_OFF_BUS";
}

/* What follows "GPU " or "GPU at ". */
static void read_about_gpu(struct span text, struct note *note)
{
    take(&text, "PCI:");
    note->pci = lattice__kernel_take_pci(&text);
    if (span_size(note->pci) == 0)
        return;
    take(&text, ":");
    take_while(&text, is_blank);
    if (starts(text, "GPU has fallen off the bus") || starts(text, "has fallen off the bus")) {
        note_fall(note, NOTE_FINDING);
    } else if (starts(text, "GPU-")) {
        note->type = NOTE_GPU_UUID;
        note->uuid = take_uuid(&text);
    }
}

static void read_resource_manager(struct span text, struct note *note)
{
    if (take(&text, "Xid (")) {
        read_xid(text, note);
    } else if (take(&text, "GPU at ") || take(&text, "GPU ")) {
        read_about_gpu(text, note);
    } else if (take(&text, "The NVIDIA GPU ")) {
        note->pci = lattice__kernel_take_pci(&text);
        if (span_size(note->pci))
            note_fall(note, contains(text, "fallen off the bus") ? NOTE_FINDING : NOTE_GPU_NAMED);
    } else if (starts(text, "fallen off the bus and is not responding")) {
        note_fall(note, NOTE_GPU_GONE);
    } else if (starts(text, "loading NVIDIA ")) {
        note->type = NOTE_DRIVER_LOADED;
    }
}

/* "GPU-UUID, success: true", which NVSentinel's reset job logs. Its first releases logged only
 * successes, and without the word. */
static void read_reset(struct span text, struct note *note)
{
    note->uuid = take_uuid(&text);
    note->is_healthy = span_size(text) == 0 || starts(text, ", success: true");
    if (span_size(note->uuid) == 0 || (!note->is_healthy && !starts(text, ", success: false")))
        return;
    note->type = NOTE_FINDING;
    note->kind = LATTICE_KERNEL_GPU_RESET;
    note->code = span_of(note->is_healthy ? "succeeded" : "failed");
    note->event_code = note->is_healthy ? "" : "GPU_RESET_FAILURE";
    note->action = note->is_healthy ? LATTICE_ACTION_NONE : LATTICE_ACTION_RESTART_VM;
}

bool lattice__kernel_read_nvidia(struct span text, struct note *note)
{
    struct span rest = text;
    if (take(&rest, "NVRM:")) {
        take_while(&rest, is_blank);
        read_resource_manager(rest, note);
    } else if (take(&rest, "nvidia-nvswitch") || starts(rest, "SXid (PCI:")) {
        read_sxid(rest, note);
    } else if (take(&rest, "GPU reset executed: ")) {
        read_reset(rest, note);
    } else {
        return false;
    }
    note->text = text;
    return true;
}
