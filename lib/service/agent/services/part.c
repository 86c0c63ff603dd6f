#include "service/agent/agent.h"

const struct lattice__agent_part lattice__service_part = { 0 };
