// Runs Google's Pub/Sub test server on loopback until standard input closes.
package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"cloud.google.com/go/pubsub/pstest"
)

func main() {
	pstest.SetMinAckDeadline(time.Second)
	fmt.Println(pstest.NewServer().Addr)
	io.Copy(io.Discard, os.Stdin)
}
