// A bounding volume hierarchy with sixteen children to a node and sixteen nearby shapes to a leaf.
// A query tests sixteen boxes at once on the way down and scores sixteen shapes at once at the
// bottom. One enormous shape widens only the few nodes above it.
#pragma once

#include "../measures.h"
#include "runtime.h"

namespace rs {

constexpr int kLanes = 16;

struct alignas(64) BoundsGroup {
  float side[4][kLanes];

  void set(int lane, const Bounds& bounds) {
    side[0][lane] = bounds.left, side[1][lane] = bounds.top, side[2][lane] = bounds.right,
    side[3][lane] = bounds.bottom;
  }
  RS_INLINE Bounds operator[](int lane) const {
    return {side[0][lane], side[1][lane], side[2][lane], side[3][lane]};
  }

  Bounds enclosing() const {
    return {*std::min_element(side[0], side[0] + kLanes), *std::min_element(side[1], side[1] + kLanes),
            *std::max_element(side[2], side[2] + kLanes), *std::max_element(side[3], side[3] + kLanes)};
  }

  RS_INLINE uint32_t lanes_touching(const Bounds query) const {
    static constexpr uint32_t kBit[kLanes] = {1,   2,   4,    8,    16,   32,   64,    128,
                                              256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    uint32_t lanes = 0;
#pragma omp simd reduction(| : lanes)
    for (int lane = 0; lane < kLanes; ++lane) lanes |= kBit[lane] & -uint32_t((*this)[lane].touches(query));
    return lanes;
  }
};

template <class Shape>
struct alignas(64) ShapeGroup {
  using T = typename Shape::Scalar;
  static constexpr int kFields = sizeof(Shape) / sizeof(T);
  T field[kFields][kLanes];

  void set(int lane, const Shape& shape) {
    T values[kFields];
    memcpy(values, &shape, sizeof(shape));
    for (int i = 0; i < kFields; ++i) field[i][lane] = values[i];
  }
  RS_INLINE Shape operator[](int lane) const { return Shape::from_fields(&field[0][0] + lane, kLanes); }
};

template <class Body>
RS_INLINE void for_each_lane(uint32_t lanes, Body body) {
  if (lanes == (1u << kLanes) - 1) {
    RS_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) body(lane);
    return;
  }
  for (; lanes; lanes &= lanes - 1) body(__builtin_ctz(lanes));
}

template <class Measure>
class ShapeTree {
 public:
  using Shape = typename Measure::Shape;
  using T = typename Shape::Scalar;

  template <class S>
  ShapeTree(const Launch& launch, const S* rows, int64_t count, Measure measure) : measure_(measure) {
    const auto items = scratch<Item>(count);
    in_parallel(launch, count, 2048, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const Bounds bounds = Measure::read(rows + row * Shape::kColumns).bounds();
        items[row] = {{bounds.left, bounds.top, bounds.right, bounds.bottom}, int32_t(row)};
      }
    });
    size_ = std::remove_if(items.get(), items.get() + count,
                           [](const Item& item) { return item.bounds().empty(); }) -
            items.get();
#pragma omp parallel num_threads(launch.threads) if (launch.threads > 1 && size_ > kTaskSize)
#pragma omp single
    arrange(items.get(), size_);
    fill_leaves(launch, items.get(), rows);
    build_upper_levels();
  }

  // Empty shapes are left out, so slots run from 0 to size().
  int64_t size() const { return size_; }
  int32_t row_in(int64_t slot) const { return leaves_[slot / kLanes].row[slot % kLanes]; }
  RS_INLINE Shape shape_in(int64_t slot) const { return leaves_[slot / kLanes].shapes[slot % kLanes]; }

  // Calls visit(slot, row, overlap) for each shape whose enclosing box touches that of `query`.
  // wanted(group) gives the lanes of that group which are still of interest.
  template <class Wanted, class Visit>
  RS_INLINE void overlaps(const Shape query, Wanted wanted, Visit visit) const {
    const Bounds bounds = query.bounds();
    const Measure measure = measure_;
    if (bounds.empty()) return;
    struct Node {
      int32_t level, index;
    } stack[8 * kLanes];
    int depth = 0;
    stack[depth++] = {int32_t(levels_.size()), 0};
    while (depth) {
      const Node node = stack[--depth];
      if (node.level) {
        for (uint32_t lanes = levels_[node.level - 1][node.index].lanes_touching(bounds); lanes;
             lanes &= lanes - 1) {
          const int32_t child = node.index * kLanes + __builtin_ctz(lanes);
          if (node.level > 1 || wanted(child)) stack[depth++] = {node.level - 1, child};
        }
        continue;
      }
      const Leaf& leaf = leaves_[node.index];
      const uint32_t lanes = wanted(node.index) & leaf.bounds.lanes_touching(bounds);
      if (!lanes) continue;
      T overlap[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) overlap[lane] = measure(query, leaf.shapes[lane]);
      for_each_lane(lanes, [&](int lane) {
        visit(int64_t(node.index) * kLanes + lane, leaf.row[lane], overlap[lane]);
      });
    }
  }

  template <class Visit>
  RS_INLINE void overlaps(const Shape query, Visit visit) const {
    overlaps(
        query, [](int32_t) { return ~0u; }, [&](int64_t, int32_t row, T overlap) { visit(row, overlap); });
  }

 private:
  static constexpr int64_t kTaskSize = 2048;

  struct Item {
    float side[4];
    int32_t row;
    Bounds bounds() const { return {side[0], side[1], side[2], side[3]}; }
  };
  struct Leaf {
    BoundsGroup bounds;
    int32_t row[kLanes];
    ShapeGroup<Shape> shapes;
  };

  // Splitting on any of the four sides, not on centres, also separates large shapes from small ones.
  static int most_spread_side(const Item* items, int64_t count) {
    float spread[4];
    for (int side = 0; side < 4; ++side) {
      float low = INFINITY, high = -INFINITY;
      for (int64_t i = 0; i < count; i += count / kLanes)
        low = lesser(low, items[i].side[side]), high = greater(high, items[i].side[side]);
      spread[side] = high - low;
    }
    return int(std::max_element(spread, spread + 4) - spread);
  }

  // Median splits, placed on node boundaries. Unlike a grid, they do not care about outliers.
  static void arrange(Item* items, int64_t count) {
    if (count <= kLanes) return;
    int64_t node_size = kLanes;
    while (node_size * kLanes < count) node_size *= kLanes;
    const int64_t half = ceil_div(count, node_size) / 2 * node_size;
    const int side = most_spread_side(items, count);
    std::nth_element(items, items + half, items + count,
                     [side](const Item& a, const Item& b) { return a.side[side] < b.side[side]; });
    if (count > kTaskSize) {
#pragma omp task
      arrange(items, half);
    } else {
      arrange(items, half);
    }
    arrange(items + half, count - half);
  }

  // Reading each row again is quicker than keeping a million prepared shapes in memory.
  template <class S>
  void fill_leaves(const Launch& launch, const Item* items, const S* rows) {
    leaves_ = scratch<Leaf>(leaf_count());
    in_parallel(launch, leaf_count() * kLanes, 256 * kLanes, [&](int64_t begin, int64_t end) {
      for (int64_t slot = begin; slot < end; ++slot) {
        Leaf& leaf = leaves_[slot / kLanes];
        const int lane = slot % kLanes;
        const bool used = slot < size_;
        if (slot + kLanes < size_) __builtin_prefetch(rows + int64_t(items[slot + kLanes].row) * Shape::kColumns);
        leaf.row[lane] = used ? items[slot].row : -1;
        leaf.bounds.set(lane, used ? items[slot].bounds() : Bounds::none());
        leaf.shapes.set(lane, used ? Measure::read(rows + int64_t(items[slot].row) * Shape::kColumns) : Shape{});
      }
    });
  }

  void build_upper_levels() {
    for (int64_t below = leaf_count(); below > 1; below = levels_.back().size()) {
      std::vector<BoundsGroup> level(ceil_div(below, kLanes));
      for (int64_t child = 0; child < int64_t(level.size()) * kLanes; ++child) {
        const Bounds bounds =
            child >= below ? Bounds::none()
                           : (levels_.empty() ? leaves_[child].bounds : levels_.back()[child]).enclosing();
        level[child / kLanes].set(child % kLanes, bounds);
      }
      levels_.push_back(std::move(level));
    }
  }

  int64_t leaf_count() const { return std::max<int64_t>(1, ceil_div(size_, kLanes)); }

  Measure measure_;
  int64_t size_;
  std::unique_ptr<Leaf[]> leaves_;
  std::vector<std::vector<BoundsGroup>> levels_;
};

}  // namespace rs
