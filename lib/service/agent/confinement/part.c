#include "service/agent/agent.h"

const struct lattice__agent_part lattice__confinement_part = { 0 };
