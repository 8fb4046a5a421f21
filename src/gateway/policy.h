#pragma once

#include "gateway/policy/policy.h"
