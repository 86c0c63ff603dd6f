#include "service/server/domains/calls.h"
