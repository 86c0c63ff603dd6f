#include "service/agent/agent.h"

const struct lattice__agent_part lattice__domain_part = { 0 };
