// What the sorting and selecting kernels share: elements as unsigned keys, and the writing of results.
//
// Keys compare as their elements sort. Every NaN has the largest key, and both zeros have one key, so that
// each of those groups keeps its order. A descending sort inverts the keys, which keeps it stable.

template <class Stored>
struct FloatBits {
  static constexpr u64 kInfinity = 0;
};
template <>
struct FloatBits<f16> {
  static constexpr u64 kInfinity = 0x7c00;
};
template <>
struct FloatBits<bf16> {
  static constexpr u64 kInfinity = 0x7f80;
};
template <>
struct FloatBits<f32> {
  static constexpr u64 kInfinity = 0x7f800000;
};
template <>
struct FloatBits<f64> {
  static constexpr u64 kInfinity = 0x7ff0000000000000;
};

template <int Bytes>
struct Unsigned {
  typedef u8 Raw;
  typedef u32 Key;
};
template <>
struct Unsigned<2> {
  typedef u16 Raw;
  typedef u32 Key;
};
template <>
struct Unsigned<4> {
  typedef u32 Raw;
  typedef u32 Key;
};
template <>
struct Unsigned<8> {
  typedef u64 Raw;
  typedef u64 Key;
};

// Rows of `length` elements, of which the first `kept` in sorted order are wanted.
struct SortRows {
  const void* input;
  void* values;       // [rows, kept], or null.
  void* order;        // [rows, kept], or null.
  const u32* places;  // [rows, length], or null: what `order` gets in place of an element's position.
  i64 rows, length, kept;
  i64 parameter;  // For ElementKeys, whether the order is descending. For IndexKeys, the bound on the
                  // indices.
};

template <class Stored>
struct ElementKeys {
  typedef typename Unsigned<sizeof(Stored)>::Raw Raw;
  typedef typename Unsigned<sizeof(Stored)>::Key Key;
  static constexpr int kBits = 8 * sizeof(Stored);
  static constexpr Key kSign = (Key)1 << (kBits - 1), kAll = kSign | (kSign - 1);
  static constexpr Key kInfinity = FloatBits<Stored>::kInfinity;
  typedef decltype(widen(Stored())) Value;
  static constexpr bool kIsBool = Value(2) == Value(1), kIsSigned = Value(-1) < Value(0);

  TAPE_INLINE Key encode(Raw raw, const SortRows& rows) {
    Key key = raw;
    if constexpr (kInfinity != 0) {
      const Key magnitude = key & ~kSign;
      key = magnitude > kInfinity ? kAll : key & kSign ? kSign - magnitude : kSign + magnitude;
    } else if constexpr (kIsBool) {
      key = raw != 0;
    } else if constexpr (kIsSigned) {
      key ^= kSign;
    }
    return key ^ (rows.parameter ? kAll : 0);
  }

  TAPE_INLINE Raw decode(Key key, const SortRows& rows) {
    key ^= rows.parameter ? kAll : 0;
    if constexpr (kInfinity != 0)
      return key & kSign ? key - kSign : (kSign - key) | kSign;
    return kIsSigned ? key ^ kSign : key;
  }

  TAPE_INLINE void write(const SortRows& rows, i64 row, u32 rank, Key key, u32 position) {
    const i64 from = row * rows.length + position, to = row * rows.kept + rank;
    if (rows.order)
      ((i64*)rows.order)[to] = rows.places ? rows.places[from] : position;
    if (rows.values) {
      // The key of a zero or a NaN has lost its sign and payload.
      const Raw raw = decode(key, rows);
      const bool is_lossy = kInfinity != 0 && (raw == 0 || raw == kSign - 1);
      ((Raw*)rows.values)[to] = is_lossy ? ((const Raw*)rows.input)[from] : raw;
    }
  }
};

// Indices below a bound, for which fewer radix passes do. Any other index sorts last. Both results are u32.
struct IndexKeys {
  typedef u64 Raw;
  typedef u32 Key;
  static constexpr int kBits = 32;

  TAPE_INLINE Key encode(Raw raw, const SortRows& rows) { return min(raw, (u64)rows.parameter); }

  TAPE_INLINE void write(const SortRows& rows, i64 row, u32 rank, Key key, u32 position) {
    ((u32*)rows.order)[row * rows.kept + rank] = position;
    ((u32*)rows.values)[row * rows.kept + rank] = key;
  }
};

template <class Keys>
TAPE_INLINE typename Keys::Key key_at(const SortRows& rows, i64 row, u32 position) {
  return Keys::encode(((const typename Keys::Raw*)rows.input)[row * rows.length + position], rows);
}
