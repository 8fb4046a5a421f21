// What a sandbox's user is told when it has lost processes or files.
#pragma once

#include "sandboxes/state/record.h"

namespace space::sandboxes {

// Makes `latest` the record's recovery. An earlier one that nobody has been told of is not forgotten.
void note_recovery(SandboxRecord& record, Recovery latest);

// Its cause and what was lost, as one sentence of plain ASCII that follows "sandbox X".
std::string describe_loss(const Recovery& recovery);

}  // namespace space::sandboxes
