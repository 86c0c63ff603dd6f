#include "service/server/handlers.h"
