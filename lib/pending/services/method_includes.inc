#include "service/server/services/services.h"
