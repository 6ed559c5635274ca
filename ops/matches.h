// What an assigner needs from the prior-by-object overlap matrix, without the matrix.
#pragma once

#include "common.h"

namespace rs {

// Mirrored in rs_plugins/geometry/overlap.py. The caller sets the starting values.
template <class S>
struct Matches {
  S* prior_overlap;       // each prior's highest overlap; starts at 0
  int64_t* prior_object;  // the first object that reaches it; starts at 0
  S* object_overlap;      // each object's highest overlap; starts at 0
  int64_t* object_prior;  // the first prior that the object claims; starts at the number of priors
  int64_t* assigned_to;    // the last object that claims each prior; starts at -1
};

// An object claims the priors that overlap it most, unless it touches none. These are
// MMDetection's low-quality matches, and `least` is its min_pos_iou.
template <class S>
RS_INLINE bool claims(S overlap, S objects_highest, S least) {
  return overlap == objects_highest && overlap >= least && overlap > 0;
}

}  // namespace rs
