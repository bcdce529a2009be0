// Hello is the program at the top of the README.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wait/wait"
)

func main() {
	ctx := wait.WithObserver(context.Background(), func(e wait.Event) { fmt.Println(e) })
	up := time.Now().Add(500 * time.Millisecond)

	err := wait.Do(ctx, wait.Policy{Name: "connect", Timeout: time.Minute}, func(context.Context) error {
		if time.Now().Before(up) {
			return errors.New("connection refused")
		}
		return nil
	})
	fmt.Println("error:", err)
}
