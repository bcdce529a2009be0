package main

import (
	"context"
	"fmt"
	"time"

	"github.com/wait/wait"
)

func main() {
	fmt.Println(wait.PollUntilContextTimeout(context.Background(), time.Second, time.Second, true,
		func(context.Context) (bool, error) { return true, nil }))
}
