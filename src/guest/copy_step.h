// A build's COPY, out of one guest and into another: see protocol/build_steps.h.
#pragma once

#include "guest/file_ops.h"
#include "protocol/build_steps.h"

namespace space::guest {

Status copy_from_archive(const protocol::CopyIn& request, const Source& archive);
Status copy_to_archive(const protocol::CopyOut& request, const Sink& archive);

}  // namespace space::guest
