/* The queue of output from this node's ranks and from its children. It leads to the parent, or on
 * the root to the step's files and its client. Each source may have only so much in it. */
#include <errno.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "service/step/runner.h"
#include "system/os/file.h"

enum {
    /* What a message costs beyond its text, so that many small ones use credit up too. */
    OVERHEAD_BYTES = 128
};

struct item {
    struct lattice__list link;
    struct lattice__branch *branch;
    PB(StepOutput) *output;
};

static size_t cost_of(const PB(StepOutput) *output)
{
    return protobuf_c_message_get_packed_size(&output->base) + OVERHEAD_BYTES;
}

void lattice__outlet_add(struct lattice__runner *runner, struct lattice__branch *branch,
                         const PB(StepOutput) *output)
{
    struct item *item = lattice__calloc(1, sizeof(*item));
    if (item)
        *item = (struct item){ .branch = branch, .output = lattice__message_clone(output) };
    if (!item || !item->output) {
        lattice_free(item);
        lattice__course_fail_here(runner, NULL);
        return;
    }
    lattice__list_append(&runner->outlet.queue, &item->link);
    runner->outlet.own_bytes += branch ? 0 : cost_of(output);
    lattice__course_wake(runner);
}

void lattice__outlet_notify(struct lattice__runner *runner, const char *format, ...)
{
    char text[640];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(text, sizeof(text), format, arguments);
    va_end(arguments);
    lattice__outlet_add(runner, NULL, &PB_TO_CLIENT(NOTICE, .notice = text));
}

void lattice__outlet_write(struct lattice__runner *runner, int file, const void *bytes, size_t size)
{
    if (lattice__write_all(file, bytes, size))
        return;
    lattice_error error;
    lattice__describe_errno(&error, errno, "", "cannot write the output file");
    lattice__course_fail_here(runner, &error);
}

/* -1 for the client. */
static int file_for(const struct lattice__runner *runner, const PB(StepOutput) *output)
{
    const int *files = runner->outlet.files;
    const PB(StepSpec) *spec = runner->plan->spec;
    if (output->kind_case == PB_KIND(STEP_OUTPUT, NOTICE))
        return spec->attached ? -1 : files[files[1] >= 0];
    if (spec->attached && spec->terminal && output->rank == 0)
        return -1;
    return files[output->kind_case == PB_KIND(STEP_OUTPUT, ERROR_DATA)];
}

static void show(struct lattice__runner *runner, PB(StepOutput) output)
{
    const PB(StepPlan) *plan = runner->plan;
    const PB(StepSpec) *spec = plan->spec;
    if (output.kind_case != PB_KIND(STEP_OUTPUT, NOTICE) && !(spec->terminal && output.rank == 0)) {
        bool is_error = output.kind_case == PB_KIND(STEP_OUTPUT, ERROR_DATA);
        output.kind_case = lattice__streams_get_clients(spec, is_error) == STDERR_FILENO
                               ? PB_KIND(STEP_OUTPUT, ERROR_DATA)
                               : PB_KIND(STEP_OUTPUT, DATA);
    }
    if (output.kind_case != PB_KIND(STEP_OUTPUT, NOTICE) && output.rank < plan->n_rank_nodes)
        output.node = plan->nodes[plan->rank_nodes[output.rank]]->name;
    lattice__viewer_add(runner, &output);
}

/* These are false if it must wait. */
static bool deliver(struct lattice__runner *runner, const PB(StepOutput) *output)
{
    int file = file_for(runner, output);
    if (file < 0) {
        if (!lattice__window_has_room(&runner->viewer.window))
            return false;
        show(runner, *output);
    } else if (output->kind_case == PB_KIND(STEP_OUTPUT, NOTICE)) {
        OWNED(lattice__buffer_clear) struct lattice__buffer line = { 0 };
        lattice__buffer_format(&line, "lattice: %s\n", output->notice);
        lattice__outlet_write(runner, file, line.data, line.size);
    } else {
        ProtobufCBinaryData data =
            output->kind_case == PB_KIND(STEP_OUTPUT, DATA) ? output->data : output->error_data;
        lattice__outlet_write(runner, file, data.data, data.len);
    }
    return true;
}

static bool send_up(struct lattice__runner *runner, PB(StepOutput) *output)
{
    if (runner->parent && runner->outlet.unpaid_bytes >= LATTICE__CREDIT_BYTES)
        return false;
    runner->outlet.unpaid_bytes += cost_of(output);
    lattice__links_send_up(runner, &PB_PACKET(OUTPUT, .output = output));
    return true;
}

static void release(struct lattice__runner *runner, struct item *item)
{
    struct lattice__branch *branch = item->branch;
    if (branch)
        branch->output_owed += cost_of(item->output);
    else
        runner->outlet.own_bytes -= cost_of(item->output);
    if (branch && branch->conduit && branch->output_owed >= LATTICE__CREDIT_BYTES / 4) {
        lattice__conduit_send(branch->conduit,
                              &PB_PACKET(CREDIT, .credit = (uint32_t)branch->output_owed));
        branch->output_owed = 0;
    }
    lattice__list_remove(&item->link);
    lattice__message_free(item->output);
    lattice_free(item);
}

void lattice__outlet_pump(struct lattice__runner *runner)
{
    LIST_FOR_EACH (item, &runner->outlet.queue, struct item, link) {
        if (lattice__runner_is_root(runner) ? !deliver(runner, item->output)
                                            : !send_up(runner, item->output))
            return;
        release(runner, item);
    }
}

void lattice__outlet_close(struct lattice__runner *runner)
{
    for (size_t i = 0; i < runner->ranks.count; i++)
        lattice__streams_close(&runner->ranks.items[i]);
    LIST_FOR_EACH (item, &runner->outlet.queue, struct item, link)
        release(runner, item);
    for (size_t i = 0; i < ARRAY_LENGTH(runner->outlet.files); i++)
        lattice__close_at_exit(&runner->outlet.files[i]);
}
