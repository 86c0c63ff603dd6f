#include "service/tunnel/trunk.h"

enum {
    /* An agent stops with the message that uses its credit up. */
    MOST_OWED_BYTES = LATTICE__TUNNEL_CREDIT_BYTES + 2 * LATTICE__TUNNEL_MESSAGE_BYTES
};

bool lattice__tunnel_is_open(const struct lattice__tunnel *tunnel)
{
    return lattice__list_is_linked(&tunnel->link);
}

bool lattice__tunnel_has_room(const struct lattice__tunnel *tunnel)
{
    return lattice__tunnel_is_open(tunnel) && lattice__credit_is_left(&tunnel->credit) &&
           !lattice__call_is_behind(tunnel->agent);
}

static void tell_agent(const struct lattice__tunnel *tunnel, PB(Tunnel) *message)
{
    message->number = tunnel->number;
    if (lattice__tunnel_is_open(tunnel))
        lattice__call_send(tunnel->agent, &PB_TO_AGENT(TUNNEL, .tunnel = message));
}

void lattice__tunnel_add(struct lattice__tunnel *tunnel, struct lattice__trunk *trunk,
                         struct lattice__call *agent)
{
    *tunnel =
        (struct lattice__tunnel){ tunnel->ops, .agent = agent, .number = ++trunk->last_number };
    lattice__list_append(&trunk->tunnels, &tunnel->link);
}

void lattice__tunnel_open(struct lattice__tunnel *tunnel, struct lattice__trunk *trunk,
                          struct lattice__call *agent, PB(StepId) *step)
{
    lattice__tunnel_add(tunnel, trunk, agent);
    tell_agent(tunnel, &PB_TUNNEL(OPEN, .open = step));
}

void lattice__tunnel_send(struct lattice__tunnel *tunnel, PB(StepInput) *input)
{
    tunnel->credit.spent_bytes += lattice__credit_cost(input);
    tell_agent(tunnel, &PB_TUNNEL(INPUT, .input = input));
}

void lattice__tunnel_ask_for_more(struct lattice__tunnel *tunnel)
{
    while (lattice__credit_take_instalment(&tunnel->credit))
        tell_agent(tunnel, &PB_TUNNEL(_NOT_SET));
}

void lattice__tunnel_close(struct lattice__tunnel *tunnel)
{
    tell_agent(tunnel, &PB_TUNNEL(CLOSE, .close = ""));
    lattice__list_remove(&tunnel->link);
}

static void take_output(struct lattice__tunnel *tunnel, PB(StepOutput) *output)
{
    tunnel->credit.owed_bytes += lattice__credit_cost(output);
    if (tunnel->credit.owed_bytes <= MOST_OWED_BYTES) {
        tunnel->ops->on_output(tunnel, output);
        return;
    }
    lattice__tunnel_close(tunnel);
    tunnel->ops->on_closed(tunnel, "its agent sent more than there was room for");
}

static void take(struct lattice__tunnel *tunnel, const PB(Tunnel) *message)
{
    if (message->kind_case == PB_KIND(TUNNEL, OUTPUT)) {
        take_output(tunnel, message->output);
    } else if (message->kind_case == PB_KIND(TUNNEL, _NOT_SET)) {
        lattice__credit_regain(&tunnel->credit);
        tunnel->ops->on_room(tunnel);
    } else if (message->kind_case == PB_KIND(TUNNEL, CLOSE)) {
        lattice__list_remove(&tunnel->link);
        tunnel->ops->on_closed(tunnel, message->close);
    }
}

void lattice__trunk_take(struct lattice__trunk *trunk, const PB(Tunnel) *message)
{
    LIST_FOR_EACH (tunnel, &trunk->tunnels, struct lattice__tunnel, link) {
        if (tunnel->number == message->number) {
            take(tunnel, message);
            return;
        }
    }
}

void lattice__trunk_on_drained(struct lattice__trunk *trunk)
{
    LIST_FOR_EACH (tunnel, &trunk->tunnels, struct lattice__tunnel, link)
        tunnel->ops->on_room(tunnel);
}

void lattice__trunk_close(struct lattice__trunk *trunk)
{
    LIST_FOR_EACH (tunnel, &trunk->tunnels, struct lattice__tunnel, link) {
        lattice__list_remove(&tunnel->link);
        tunnel->ops->on_closed(tunnel, NULL);
    }
}
