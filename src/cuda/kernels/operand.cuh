// How generated code describes an operand to a skeleton. The host's twin is in skeleton.hpp.

enum class Role { load, store, index };
enum class Access { vector, reversed_vector, adjacent, broadcast, strided };

struct Operand {
  Role role;
  int bits;
  int fields;
  int first_port;
  Access access;
  /// Its meaning is the skeleton's.
  int tag;
};

template <int... id>
struct Ids {};
