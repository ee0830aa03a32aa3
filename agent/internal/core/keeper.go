package core

import "time"

// DefaultDeleteGrace is how long a replaced object stays unless Config says otherwise.
const DefaultDeleteGrace = time.Hour
