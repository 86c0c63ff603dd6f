/* The connections to the parent and to the children. They are never paused: credit limits their
 * data, so that signals, failures and fences always get through. */
#include "service/step/runner.h"

void lattice__links_send_up(struct lattice__runner *runner, const PB(StepPacket) *packet)
{
    if (runner->parent)
        lattice__conduit_send(runner->parent, packet);
}

void lattice__links_send_down(struct lattice__runner *runner, const PB(StepPacket) *packet)
{
    for (size_t i = 0; i < runner->branch_count; i++) {
        if (runner->branches[i].conduit)
            lattice__conduit_send(runner->branches[i].conduit, packet);
    }
}

void lattice__links_send_wireup(uint32_t neighbour, const void *bytes, size_t size, void *userdata)
{
    struct lattice__runner *runner = userdata;
    uint32_t child = neighbour - lattice__tree_first_child(runner->order->index);
    struct lattice__conduit *conduit =
        child < runner->branch_count ? runner->branches[child].conduit : runner->parent;
    if (conduit)
        lattice__conduit_send(conduit, &PB_PACKET(WIREUP, .wireup = { size, (uint8_t *)bytes }));
}

static void receive_wireup(struct lattice__runner *runner, uint32_t neighbour,
                           ProtobufCBinaryData bytes)
{
    lattice__ranks_start(runner);
    if (runner->wireup)
        lattice__wireup_receive(runner->wireup, neighbour, bytes.data, bytes.len);
}

static void on_parent_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet,
                             void *userdata)
{
    (void)conduit;
    struct lattice__runner *runner = userdata;
    switch (packet->kind_case) {
    case PB_KIND(STEP_PACKET, INPUT):
        lattice__course_obey(runner, packet->input);
        break;
    case PB_KIND(STEP_PACKET, WIREUP):
        receive_wireup(runner, lattice__tree_parent(runner->order->index), packet->wireup);
        break;
    case PB_KIND(STEP_PACKET, CREDIT):
        runner->outlet.unpaid_bytes -= LESSER(packet->credit, runner->outlet.unpaid_bytes);
        lattice__course_wake(runner);
        break;
    case PB_KIND(STEP_PACKET, STOP):
        lattice__course_stop(runner);
        break;
    case PB_KIND(STEP_PACKET, JOB_STOPPING):
        lattice__course_stop_with_job(runner);
        break;
    default:
        break;
    }
}

static void on_parent_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    (void)conduit;
    (void)cause;
    struct lattice__runner *runner = userdata;
    lattice__conduit_free(MOVE(runner->parent));
    lattice__links_dismiss_children(runner);
    lattice__course_stop(runner);
    /* Even in a job that is being stopped, since no rank can be heard any more. */
    if (!lattice__exits_are_over(runner))
        lattice__exits_force(runner);
    lattice__course_wake(runner);
}

void lattice__links_adopt_parent(struct lattice__runner *runner, struct lattice__conduit *conduit)
{
    static const struct lattice__conduit_ops ops = { on_parent_packet, on_parent_closed };
    runner->parent = conduit;
    lattice__conduit_hand_over(conduit, &ops, runner);
}

static void on_child_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet,
                            void *userdata)
{
    (void)conduit;
    struct lattice__branch *branch = userdata;
    struct lattice__runner *runner = branch->runner;
    switch (packet->kind_case) {
    case PB_KIND(STEP_PACKET, OUTPUT):
        lattice__outlet_add(runner, branch, packet->output);
        break;
    case PB_KIND(STEP_PACKET, WIREUP):
        receive_wireup(runner, branch->node, packet->wireup);
        return;
    case PB_KIND(STEP_PACKET, CREDIT):
        lattice__feed_credit(branch, packet->credit);
        break;
    case PB_KIND(STEP_PACKET, INPUT_CLOSED):
        lattice__feed_drop(runner, branch);
        break;
    case PB_KIND(STEP_PACKET, FAULT):
        lattice__course_fail(runner, lattice__fate_from_end(packet->fault));
        break;
    case PB_KIND(STEP_PACKET, JOB_STOPPING):
        lattice__course_stop_with_job(runner);
        break;
    case PB_KIND(STEP_PACKET, DONE):
        branch->is_done = true;
        lattice__feed_drop(runner, branch);
        lattice__verdict_add_summary(&runner->verdict, packet->done);
        break;
    default:
        break;
    }
    lattice__course_wake(runner);
}

static void dismiss(struct lattice__branch *branch)
{
    lattice__conduit_free(MOVE(branch->conduit));
    lattice__feed_drop(branch->runner, branch);
    branch->has_plan = branch->is_done = true;
}

static void on_child_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    (void)conduit;
    struct lattice__branch *branch = userdata;
    struct lattice__runner *runner = branch->runner;
    const PB(StepNode) *node = runner->plan->nodes[branch->node];
    const char *here = lattice__runner_node_name(runner);
    if (!branch->has_plan)
        lattice__course_fail(
            runner, lattice__fate_of_failure("node %s cannot be reached from %s, at %s port %u: %s",
                                             node->name, here, node->address, node->port, cause));
    else if (!branch->is_done)
        lattice__course_fail(runner,
                             lattice__fate_of_failure("node %s was lost: %s", node->name, cause));
    dismiss(branch);
    lattice__course_wake(runner);
}

static void on_child_drained(struct lattice__conduit *conduit, void *userdata)
{
    (void)conduit;
    struct lattice__branch *branch = userdata;
    if (!branch->has_plan)
        lattice__course_wake(branch->runner);
    branch->has_plan = true;
}

void lattice__links_dial_children(struct lattice__runner *runner)
{
    static const struct lattice__conduit_ops ops = { on_child_packet, on_child_closed,
                                                     on_child_drained };
    PB(StepPlan) *plan = (PB(StepPlan) *)runner->plan;
    uint32_t here = runner->order->index;
    struct lattice__conduit_options options = lattice__entrance_options(runner, true);
    options.ops = &ops;
    for (uint32_t i = 0; i < lattice__tree_count_children(here, (uint32_t)plan->n_nodes); i++) {
        struct lattice__branch *branch = &runner->branches[runner->branch_count++];
        *branch = (struct lattice__branch){ runner, .node = lattice__tree_first_child(here) + i };
        const PB(StepNode) *node = plan->nodes[branch->node];
        options.userdata = branch;
        branch->conduit = lattice__entrance_dial(runner, i, node, &options);
        if (!branch->conduit) {
            dismiss(branch);
            lattice__course_fail_here(runner, NULL);
            return;
        }
        lattice__conduit_send(branch->conduit, &PB_PACKET(PLAN, .plan = plan));
    }
}

void lattice__links_dismiss_children(struct lattice__runner *runner)
{
    for (size_t i = 0; i < runner->branch_count; i++)
        dismiss(&runner->branches[i]);
}
