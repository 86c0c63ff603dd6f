#include "service/agent/agent.h"

const struct lattice__agent_part lattice__log_part = { 0 };
